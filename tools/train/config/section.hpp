#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "arguments.hpp"
#include "console.hpp"

namespace trainer {

using ckpt::cli::Json;
using ckpt::cli::usage_error;

/// The numbers that a key may have.
struct Range {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  bool excludes_low = false;
  bool excludes_high = false;

  [[nodiscard]] bool contains(double number) const;
  [[nodiscard]] std::string text() const;
};

constexpr Range kAnyNumber;
constexpr Range kNotNegative{.low = 0};
constexpr Range kPositive{.low = 0, .excludes_low = true};
constexpr Range kShare{.low = 0, .high = 1};
constexpr Range kBelowOne{.low = 0, .high = 1, .excludes_high = true};

/// One JSON object of a config. It remembers the keys that it was asked for, so that finish() can refuse the
/// rest. A key without a fallback is required, and null counts as absent. Every error names the key by its
/// whole path.
class Section {
 public:
  Section(const Json& json, std::string path);

  [[nodiscard]] bool has(const std::string& key);
  [[nodiscard]] bool has_section(const std::string& key);

  double number(const std::string& key, const Range& range, std::optional<double> fallback = {});
  std::int64_t integer(const std::string& key, std::int64_t least, std::optional<std::int64_t> fallback = {});
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {});
  /// Returns the entry of `choices` that the value matches, ignoring case.
  std::string choice(const std::string& key, const std::vector<std::string>& choices,
                     const std::optional<std::string>& fallback = {});

  std::vector<double> numbers(const std::string& key, const Range& range);
  std::vector<std::int64_t> integers(const std::string& key, std::int64_t least);
  std::vector<std::string> texts(const std::string& key);
  std::vector<std::string> choices(const std::string& key, const std::vector<std::string>& choices);

  [[nodiscard]] Section section(const std::string& key);
  /// Empty if the key is absent.
  [[nodiscard]] Section section_or_empty(const std::string& key);
  [[nodiscard]] std::vector<Section> sections(const std::string& key);

  /// Throws if an unsupported ClassyVision key is set to anything but the value `harmless`.
  void refuse(const std::string& key, std::string_view reason, const Json& harmless = {});
  [[noreturn]] void fail(const std::string& key, std::string_view problem) const;

  /// Throws for a key that was never read, and suggests the nearest known one.
  void finish() const;

 private:
  const Json& required(const std::string& key);
  const Json& list(const std::string& key);
  [[nodiscard]] std::string path_of(const std::string& key) const;
  [[nodiscard]] double checked_number(const std::string& key, const Json& value, const Range& range) const;
  [[nodiscard]] std::int64_t checked_integer(const std::string& key, const Json& value,
                                             std::int64_t least) const;
  [[nodiscard]] std::string checked_choice(const std::string& key, const Json& value,
                                           const std::vector<std::string>& choices) const;

  const Json* json_;
  std::string path_;
  std::set<std::string> known_;
};

/// Throws for a syntax error or a repeated key.
[[nodiscard]] Json parse_config_text(const std::string& text);

}  // namespace trainer
