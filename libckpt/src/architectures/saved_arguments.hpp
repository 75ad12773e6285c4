#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ckpt/value.hpp"

namespace ckpt {

/// The settings that a framework saved with its weights: Megatron's `args`, or Meta's params.json. Each
/// version has other ones, so a setting that is absent counts as off.
class SavedArguments {
 public:
  explicit SavedArguments(Value settings) : settings_(settings) {}

  [[nodiscard]] Value get(std::string_view name) const { return settings_.get(name); }
  [[nodiscard]] bool has(std::string_view name) const { return !get(name).is_none(); }
  /// False for None, False, zero and the empty list.
  [[nodiscard]] bool is_on(std::string_view name) const;
  /// Nothing, unless the setting is a positive integer.
  [[nodiscard]] std::optional<std::int64_t> size_of(std::string_view name) const;
  /// Throws if the setting is not a positive integer.
  [[nodiscard]] std::int64_t required_size(std::string_view name) const;
  [[nodiscard]] std::optional<double> number_of(std::string_view name) const;
  /// Throws "the run set NAME to VALUE, and CONSEQUENCE".
  [[noreturn]] void refuse(std::string_view name, std::string_view consequence) const;

 private:
  Value settings_;
};

}  // namespace ckpt
