#include "config/section.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/ranges.h>

#include "base/text.hpp"

namespace trainer {
namespace {

constexpr double kLargestInteger = 0x1p53;

int lower_case(char letter) {
  return std::tolower(static_cast<unsigned char>(letter));
}

std::string shown(const Json& value) {
  return value.is_structured() ? (value.is_array() ? "a list" : "an object") : value.dump();
}

}  // namespace

bool Range::contains(double number) const {
  return (excludes_low ? number > low : number >= low) && (excludes_high ? number < high : number <= high);
}

std::string Range::text() const {
  if (std::isfinite(high))
    return fmt::format("a number in {}{}, {}{}", excludes_low ? '(' : '[', low, high,
                       excludes_high ? ')' : ']');
  return std::isfinite(low) ? fmt::format("a number {} {}", excludes_low ? "above" : "of at least", low)
                            : "a number";
}

Section::Section(const Json& json, std::string path) : json_(&json), path_(std::move(path)) {
  if (!json.is_object())
    usage_error("{} is {}; expected an object", path_.empty() ? "the config" : '"' + path_ + '"',
                shown(json));
}

std::string Section::path_of(const std::string& key) const {
  return path_.empty() ? key : path_ + '.' + key;
}

void Section::fail(const std::string& key, std::string_view problem) const {
  usage_error("\"{}\" {}", path_of(key), problem);
}

bool Section::has(const std::string& key) {
  known_.insert(key);
  return json_->contains(key) && !json_->at(key).is_null();
}

bool Section::has_section(const std::string& key) {
  return has(key) && json_->at(key).is_object();
}

const Json& Section::required(const std::string& key) {
  if (has(key)) return json_->at(key);
  for (const auto& [other, value] : json_->items()) {
    // A key of a very different length is probably not a typo, but a valid key that has not been read yet.
    const bool is_slip =
        std::abs(std::ssize(other) - std::ssize(key)) <= 1 && ckpt::nearest(other, std::span(&key, 1));
    if (is_slip && !known_.contains(other))
      fail(other, fmt::format("is unknown, and \"{}\" is missing", key));
  }
  fail(key, "is missing");
}

const Json& Section::list(const std::string& key) {
  const Json& value = required(key);
  if (!value.is_array()) fail(key, fmt::format("is {}; expected a list", shown(value)));
  return value;
}

double Section::checked_number(const std::string& key, const Json& value, const Range& range) const {
  if (!value.is_number() || !range.contains(value.get<double>()))
    fail(key, fmt::format("has {}; expected {}", shown(value), range.text()));
  return value.get<double>();
}

std::int64_t Section::checked_integer(const std::string& key, const Json& value, std::int64_t least) const {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) || number > kLargestInteger) {
    fail(key, fmt::format("has {}; expected a whole number of at least {}", shown(value), least));
  }
  return static_cast<std::int64_t>(number);
}

std::string Section::checked_choice(const std::string& key, const Json& value,
                                    const std::vector<std::string>& choices) const {
  for (const std::string& choice : choices) {
    if (value.is_string() && std::ranges::equal(value.get<std::string>(), choice, {}, lower_case, lower_case))
      return choice;
  }
  fail(key, fmt::format("has {}, which is unknown or not supported; expected one of {}", shown(value),
                        fmt::join(choices, ", ")));
}

double Section::number(const std::string& key, const Range& range, std::optional<double> fallback) {
  return !has(key) && fallback ? *fallback : checked_number(key, required(key), range);
}

std::int64_t Section::integer(const std::string& key, std::int64_t least,
                              std::optional<std::int64_t> fallback) {
  return !has(key) && fallback ? *fallback : checked_integer(key, required(key), least);
}

bool Section::flag(const std::string& key, bool fallback) {
  if (!has(key)) return fallback;
  if (!required(key).is_boolean())
    fail(key, fmt::format("is {}; expected true or false", shown(required(key))));
  return required(key).get<bool>();
}

std::string Section::text(const std::string& key, const std::optional<std::string>& fallback) {
  if (!has(key) && fallback) return *fallback;
  if (!required(key).is_string()) fail(key, fmt::format("is {}; expected a string", shown(required(key))));
  return required(key).get<std::string>();
}

std::string Section::choice(const std::string& key, const std::vector<std::string>& choices,
                            const std::optional<std::string>& fallback) {
  return !has(key) && fallback ? *fallback : checked_choice(key, required(key), choices);
}

std::vector<double> Section::numbers(const std::string& key, const Range& range) {
  std::vector<double> numbers;
  for (const Json& item : list(key)) numbers.push_back(checked_number(key, item, range));
  if (numbers.empty()) fail(key, "is empty");
  return numbers;
}

std::vector<std::int64_t> Section::integers(const std::string& key, std::int64_t least) {
  std::vector<std::int64_t> integers;
  for (const Json& item : list(key)) integers.push_back(checked_integer(key, item, least));
  return integers;
}

std::vector<std::string> Section::texts(const std::string& key) {
  if (!std::ranges::all_of(list(key), &Json::is_string)) fail(key, "must be a list of strings");
  return list(key).get<std::vector<std::string>>();
}

std::vector<std::string> Section::choices(const std::string& key, const std::vector<std::string>& choices) {
  std::vector<std::string> chosen;
  for (const Json& item : list(key)) chosen.push_back(checked_choice(key, item, choices));
  return chosen;
}

Section Section::section(const std::string& key) {
  return {required(key), path_of(key)};
}

Section Section::section_or_empty(const std::string& key) {
  static const Json empty = Json::object();
  return {has(key) ? required(key) : empty, path_of(key)};
}

std::vector<Section> Section::sections(const std::string& key) {
  std::vector<Section> sections;
  if (!has(key)) return sections;
  for (const Json& item : list(key))
    sections.emplace_back(item, fmt::format("{}[{}]", path_of(key), sections.size()));
  return sections;
}

void Section::refuse(const std::string& key, std::string_view reason, const Json& harmless) {
  if (has(key) && required(key) != harmless) fail(key, fmt::format("is not supported: {}", reason));
}

void Section::finish() const {
  for (const auto& [key, value] : json_->items()) {
    if (known_.contains(key)) continue;
    if (known_.empty()) fail(key, "is unknown");
    const std::vector<std::string> known(known_.begin(), known_.end());
    const std::optional<std::string> meant = ckpt::nearest(key, known);
    fail(key, meant ? fmt::format("is unknown; the nearest known key is \"{}\"", *meant)
                    : fmt::format("is unknown; the known keys are {}", fmt::join(known, ", ")));
  }
}

Json parse_config_text(const std::string& text) {
  constexpr int kDeepest = 64;
  std::vector<std::set<std::string>> open_objects;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepest) usage_error("the config nests more than {} levels deep", kDeepest);
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key && !open_objects.back().insert(parsed.get<std::string>()).second) {
      usage_error("the key {} appears twice in one object", parsed.dump());
    }
    return true;
  };
  try {
    return Json::parse(text, watch);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    usage_error("the config is not JSON: {}", message.substr(message.find("] ") + 2));
  }
}

}  // namespace trainer
