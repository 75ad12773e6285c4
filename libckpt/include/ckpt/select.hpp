// Reduces a checkpoint to a part of it. No other thread may use the checkpoint during these calls. Threads
// may share a const Filter.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Selects paths with globs, which may contain `*`, `?` and `[a-z]`.
///
/// A glob matches a path if it matches one or more consecutive, complete levels of it. For example, `fc.*`
/// matches `model/fc.weight`, and `optimizer` matches `optimizer/state/0/step`. A `*` also matches `/`. A
/// glob that starts with `/` must match from the root. A key also matches by its name without wrappers, so
/// `fc.*` matches `module.fc.weight`.
struct Filter {
  /// If this list is not empty, only the paths that match one of its globs are kept.
  std::vector<std::string> include;
  /// The paths that match one of these globs are dropped, even if they match `include`.
  std::vector<std::string> exclude;
  /// Allows a glob that matches nothing. By default that is an error.
  bool allow_unmatched = false;

  /// Where in a key `module` counts as a wrapper. The library lowers `leading` to `nowhere` for a model that
  /// has a submodule of that name.
  enum class Wrapped : std::uint8_t { nowhere, leading, anywhere };
  Wrapped wrapped = Wrapped::leading;

  [[nodiscard]] bool empty() const { return include.empty() && exclude.empty(); }
  /// Returns true if `include` is empty or one of its globs matches the path.
  [[nodiscard]] bool includes(std::string_view path) const;
  /// Returns true if one of the globs in `exclude` matches the path.
  [[nodiscard]] bool excludes(std::string_view path) const;
  [[nodiscard]] bool keeps(std::string_view path) const { return includes(path) && !excludes(path); }
};

/// Makes the value at `path` the checkpoint's root. Throws ErrorKind::bad_request if there is no such path.
void select_subtree(Checkpoint& checkpoint, std::string_view path);

/// Makes the model's state dict the checkpoint's root. If `at` is given, the model is looked for under
/// that path.
///
/// With `averaged`, it selects the EMA weights and gives them the model's keys. Entries that the trainer does
/// not average, such as some buffers, are taken from the model.
///
/// Throws as choose_weights() does, and ErrorKind::ambiguous if the EMA's keys cannot be matched to
/// the model's.
void select_weights(Checkpoint& checkpoint, bool averaged = false, std::string_view at = {});

/// Removes the dict entries that the filter does not keep. In a list they become None, so that the other
/// items keep their indices. Removing a weight also removes its EMA copy and its optimizer state.
///
/// Throws ErrorKind::bad_request if a glob matches nothing or nothing would be left, and ErrorKind::ambiguous
/// if it is unclear which optimizer state or EMA belongs to a removed weight.
void select_entries(Checkpoint& checkpoint, const Filter& filter);

/// All the ways to choose weights, in the order in which they apply.
struct Selection {
  /// The path of the subtree to look in.
  std::string at;
  /// Takes only the model's weights. `averaged` and `submodule` imply that.
  bool weights_only = false;
  /// Takes the EMA weights instead of the model's own.
  bool averaged = false;
  /// Takes only this module's weights, under its own names: "encoder" turns `module.encoder.fc.bias` into
  /// `fc.bias`.
  std::string submodule;
  Filter filter;
  /// Treats `module` in the middle of a key as a wrapper too, and removes all wrappers from the weights.
  bool anywhere = false;

  [[nodiscard]] bool takes_weights() const { return weights_only || averaged || !submodule.empty(); }
};

/// Reduces the checkpoint to what the selection chooses. Throws as the functions above do, and
/// ErrorKind::bad_request if the model has no such submodule.
void select(Checkpoint& checkpoint, const Selection& selection);

}  // namespace ckpt
