#include "units.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "arguments.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace ckpt::cli {
namespace {

std::string lower_case(std::string_view text) {
  std::string out(text);
  std::ranges::transform(out, out.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return out;
}

/// Takes a number off the front of `text`.
template <typename Number>
std::optional<Number> take_number(std::string_view& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc()) return std::nullopt;
  text = {end, text.end()};
  return number;
}

}  // namespace

std::string duration_text(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::ceil(seconds));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::int64_t parse_count(std::string_view text, std::int64_t most) {
  const auto count = take_number<std::int64_t>(text);
  if (!count || !text.empty() || *count < 1 || *count > most)
    usage_error("expected a whole number from 1 to {}", most);
  return *count;
}

Split parse_split(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  const std::string_view cut = equals == std::string_view::npos ? "" : text.substr(equals + 1);
  const std::size_t colon = cut.find(':');
  const auto axis = parse_number<std::size_t>(cut.substr(0, colon));
  const auto parts =
      parse_number<std::int64_t>(colon == std::string_view::npos ? "1" : cut.substr(colon + 1));
  if (equals == 0 || !axis || !parts || *parts < 1)
    bad_request("expected GLOB=AXIS or GLOB=AXIS:PARTS, as in '*.up.weight=0' or '*.gate_up.weight=0:2'");
  return {std::string(text.substr(0, equals)), *axis, *parts};
}

RunStep parse_step(std::string_view text) {
  if (text == "last") return {RunStep::Kind::last};
  if (text == "best") return {RunStep::Kind::best};
  const std::optional<std::int64_t> number = parse_number<std::int64_t>(text);
  if (!number || *number < 0) bad_request("expected last, best, or the number of a step or an epoch");
  return {RunStep::Kind::numbered, *number};
}

double parse_real(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto number = take_number<double>(text);
  if (!number || !text.empty() || !std::isfinite(*number)) usage_error("expected a number");
  return *number;
}

DType parse_dtype(std::string_view text) {
  constexpr auto kShortNames = std::to_array<std::pair<std::string_view, DType>>({{"half", DType::float16},
                                                                                  {"fp16", DType::float16},
                                                                                  {"f16", DType::float16},
                                                                                  {"bf16", DType::bfloat16},
                                                                                  {"float", DType::float32},
                                                                                  {"fp32", DType::float32},
                                                                                  {"f32", DType::float32},
                                                                                  {"double", DType::float64},
                                                                                  {"fp64", DType::float64},
                                                                                  {"f64", DType::float64}});
  constexpr std::string_view kModule = "torch.";
  std::string name = lower_case(text);
  if (name.starts_with(kModule)) name.erase(0, kModule.size());
  for (const auto& [short_name, dtype] : kShortNames) {
    if (name == short_name) return dtype;
  }
  if (const std::optional<DType> dtype = dtype_from_name(name)) return *dtype;
  usage_error("expected a dtype such as float32, float16, bfloat16 or float8_e4m3fn");
}

}  // namespace ckpt::cli
