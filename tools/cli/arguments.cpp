#include "arguments.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/ranges.h>

#include "units.hpp"

namespace ckpt::cli {
namespace {

using Arity = Argument::Arity;

template <typename Text>
Take into(Text& value) {
  return [&value](const std::string& text) { value = text; };
}

template <typename Text>
Take onto(std::vector<Text>& values) {
  return [&values](const std::string& text) { values.emplace_back(text); };
}

}  // namespace

std::string Argument::synopsis() const {
  std::string value = is_positional() ? name : value_name;
  if (arity == Arity::one_or_none) value = "[" + value + "]";
  if (arity == Arity::numbers || (arity == Arity::repeated && is_positional())) value += "...";
  if (is_positional()) return value;
  return (short_name.empty() ? "" : short_name + ", ") + name + (value.empty() ? "" : " " + value);
}

Argument& Arguments::add(const Option& option, Arity arity, Take take) {
  const std::size_t comma = option.name.find(',');
  return all_.emplace_back(
      Argument{.name = option.name.substr(comma + 1),
               .short_name = comma == std::string::npos ? "" : option.name.substr(0, comma),
               .value_name = option.value_name,
               .help = option.help,
               .arity = arity,
               .section = section_,
               .take = std::move(take)});
}

void Arguments::in_section(Argument::Section section, const std::function<void()>& declare) {
  const Argument::Section outer = std::exchange(section_, section);
  declare();
  section_ = outer;
}

void Arguments::required(const std::string& name, std::string& value, const std::string& help) {
  add({name, "", help}, Arity::one, into(value));
}

void Arguments::required(const std::string& name, Location& value, const std::string& help) {
  add({name, "", help}, Arity::one, into(value));
}

void Arguments::required(const std::string& name, std::vector<Location>& values, const std::string& help) {
  add({name, "", help}, Arity::repeated, onto(values));
}

void Arguments::optional(const std::string& name, std::string& value, const std::string& help) {
  add({name, "", help}, Arity::one_or_none, into(value));
}

void Arguments::flag(const std::string& name, bool& value, const std::string& help) {
  add({name, "", help}, Arity::none, {}).flag = &value;
}

void Arguments::option(const Option& option, Take take) {
  add(option, Arity::one, std::move(take));
}

void Arguments::option(const Option& option, std::string& value) {
  add(option, Arity::one, into(value));
}

void Arguments::option(const Option& option, std::optional<std::string>& value) {
  add(option, Arity::one, into(value));
}

void Arguments::option(const Option& option, std::optional<Location>& value) {
  add(option, Arity::one, into(value));
}

void Arguments::size(const Option& option, std::optional<std::uint64_t>& value) {
  // The parser has multiplied the unit out.
  add(option, Arity::one, [&value](const std::string& text) {
    const double bytes = std::round(parse_real(text));
    if (bytes < 1 || bytes >= 0x1p63) usage_error("expected a size such as 5GB, 500MB or 2GiB");
    value = static_cast<std::uint64_t>(bytes);
  }).is_size = true;
}

void Arguments::flag_or_option(const Option& option, std::optional<std::string>& value) {
  add(option, Arity::one_or_none, into(value));
}

void Arguments::count(const Option& option, std::optional<std::int64_t>& value, std::int64_t most) {
  add(option, Arity::one, [&value, most](const std::string& text) { value = parse_count(text, most); });
}

void Arguments::repeated(const Option& option, std::vector<std::string>& values) {
  add(option, Arity::repeated, onto(values));
}

void Arguments::repeated(const Option& option, std::vector<Location>& values) {
  add(option, Arity::repeated, onto(values));
}

void Arguments::repeated(const Option& option, Take take) {
  add(option, Arity::repeated, std::move(take));
}

void Arguments::numbers(const Option& option, std::vector<double>& values) {
  add(option, Arity::numbers, [&values](std::string_view text) { values.push_back(parse_real(text)); });
}

void Arguments::one_of(const std::string& name, const std::vector<std::string>& texts,
                       const std::string& help, const std::function<void(std::size_t)>& choose) {
  const std::string names = fmt::format("{}", fmt::join(texts, "|"));
  option({name, names, help}, [texts, names, choose](const std::string& given) {
    const auto found = std::ranges::find(texts, given);
    if (found == texts.end()) usage_error("expected {}", names);
    choose(static_cast<std::size_t>(found - texts.begin()));
  });
  suggest(texts);
}

}  // namespace ckpt::cli
