#include "graph/size_arithmetic.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace trainer {
namespace {

enum class Yields : std::uint8_t { as_given, integer, real, boolean };

struct SizeOperator {
  std::string_view name;
  Yields result;
  double (*compute)(double, double);
};

constexpr double truth(bool value) {
  return value ? 1 : 0;
}

// A double holds every size exactly.
constexpr auto kSizeOperators = std::to_array<SizeOperator>({
    {"add", Yields::as_given, [](double a, double b) { return a + b; }},
    {"sub", Yields::as_given, [](double a, double b) { return a - b; }},
    {"mul", Yields::as_given, [](double a, double b) { return a * b; }},
    {"floordiv", Yields::as_given, [](double a, double b) { return std::floor(a / b); }},
    {"truediv", Yields::real, [](double a, double b) { return a / b; }},
    {"mod", Yields::as_given, [](double a, double b) { return a - (b * std::floor(a / b)); }},
    {"pow", Yields::as_given, [](double a, double b) { return std::pow(a, b); }},
    {"neg", Yields::as_given, [](double a, double /*b*/) { return -a; }},
    {"pos", Yields::as_given, [](double a, double /*b*/) { return a; }},
    {"sym_max", Yields::as_given, [](double a, double b) { return std::max(a, b); }},
    {"sym_min", Yields::as_given, [](double a, double b) { return std::min(a, b); }},
    {"trunc", Yields::integer, [](double a, double /*b*/) { return std::trunc(a); }},
    {"sym_int", Yields::integer, [](double a, double /*b*/) { return std::trunc(a); }},
    {"sym_float", Yields::real, [](double a, double /*b*/) { return a; }},
    {"sym_not", Yields::boolean, [](double a, double /*b*/) { return truth(a == 0); }},
    {"and_", Yields::boolean, [](double a, double b) { return truth(a != 0 && b != 0); }},
    {"or_", Yields::boolean, [](double a, double b) { return truth(a != 0 || b != 0); }},
    {"eq", Yields::boolean, [](double a, double b) { return truth(a == b); }},
    {"ne", Yields::boolean, [](double a, double b) { return truth(a != b); }},
    {"lt", Yields::boolean, [](double a, double b) { return truth(a < b); }},
    {"le", Yields::boolean, [](double a, double b) { return truth(a <= b); }},
    {"gt", Yields::boolean, [](double a, double b) { return truth(a > b); }},
    {"ge", Yields::boolean, [](double a, double b) { return truth(a >= b); }},
});

}  // namespace

c10::IValue compute_size(std::string_view name, const Values& operands) {
  const auto* known = std::ranges::find(kSizeOperators, name, &SizeOperator::name);
  const bool is_logical = name == "and_" || name == "or_";
  const auto suits = [&](const c10::IValue& operand) {
    return is_logical ? operand.isBool() : operand.isScalar();
  };
  TORCH_CHECK(known != kSizeOperators.end() && !operands.empty() && std::ranges::all_of(operands, suits),
              "its operands are not supported");

  const double result =
      known->compute(operands.front().toScalar().toDouble(), operands.back().toScalar().toDouble());
  if (known->result == Yields::boolean) return result != 0;
  if (known->result == Yields::real ||
      (known->result == Yields::as_given && std::ranges::any_of(operands, &c10::IValue::isDouble)))
    return result;
  TORCH_CHECK(std::abs(result) < 0x1p53 && result == std::floor(result), "its result, ", result,
              ", is not a size");
  return static_cast<std::int64_t>(result);
}

}  // namespace trainer
