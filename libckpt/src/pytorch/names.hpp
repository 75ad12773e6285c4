#pragma once

// Dotted names, and the segments that wrappers add to them.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

using Names = std::vector<std::string>;

/// What DDP and DataParallel call the model that they wrap.
constexpr std::string_view kModulePrefix = "module.";

/// The string keys of a dict.
[[nodiscard]] Names keys_of(Value dict);

/// The names of the tensors that are tied to an earlier one.
[[nodiscard]] Names tied_names(std::span<const NamedTensor> tensors);

/// Whether one of the words stands in the text: "ema" does in "model_ema" and "emaModel", but not in
/// "schema".
[[nodiscard]] bool mentions(std::string_view text, std::span<const std::string_view> words);

/// The wrappers that all of the names start with, such as "module._orig_mod.".
[[nodiscard]] std::string leading_wrappers(const Names& names);

/// Whether a key is that of a running mean, a running variance or their counter.
[[nodiscard]] bool is_batch_norm_statistic(std::string_view key);

/// Whether a segment can only have come from a wrapper. `module` may also be a real name.
[[nodiscard]] bool is_wrapper_segment(std::string_view segment);

/// Calls `visit` with each segment that is followed by a dot; the last one names a tensor, not a module.
template <typename Visit>
void for_each_module_segment(std::string_view name, const Visit& visit) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    visit(name.substr(0, dot));
    name.remove_prefix(dot + 1);
  }
}

/// Removes the wrappers from the keys of one state dict.
struct Unwrapping {
  std::size_t leading_modules = 0;
  bool inner_modules = false;

  /// The unwrapping that removes as many leading `module.` as all of the names share.
  [[nodiscard]] static Unwrapping of(const Names& names);

  [[nodiscard]] std::string operator()(std::string_view name) const;
};

/// If the names are those of an AveragedModel or of mmengine's EMA, returns the key of its update counter,
/// and otherwise an empty string.
[[nodiscard]] std::string_view average_counter(const Names& names);

[[nodiscard]] bool has_average_counter(Value state_dict);

}  // namespace ckpt
