#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Globs (`*`, `?`, `[a-z]`) over paths. One matches a path if it fits any run of whole levels in it, so
/// `fc.*` matches `model/fc.weight` and `optimizer` matches `optimizer/state/0/step`. A `*` crosses levels.
/// A glob that starts with `/` has to fit from the root on.
struct Filter {
  /// If there are any, only what matches one of them is kept.
  std::vector<std::string> include;
  /// What matches one of these is dropped, even if it is included.
  std::vector<std::string> exclude;
  /// Lets a glob match nothing, which is otherwise an error.
  bool allow_unmatched = false;

  [[nodiscard]] bool empty() const { return include.empty() && exclude.empty(); }
  [[nodiscard]] bool includes(std::string_view path) const;
  [[nodiscard]] bool excludes(std::string_view path) const;
  [[nodiscard]] bool keeps(std::string_view path) const { return includes(path) && !excludes(path); }
};

/// Makes the value at `path` the root.
void select_subtree(Checkpoint& checkpoint, std::string_view path);

/// Makes the model's state dict the root. With `averaged` it is the averaged copy, under the model's own
/// names and with the model's entries where the trainer does not average them. `at` says where to look.
///
/// Throws as choose_weights() does, and ErrorKind::ambiguous if the copy's names do not fit the model's.
void select_weights(Checkpoint& checkpoint, bool averaged = false, std::string_view at = {});

/// Drops the dict entries that the filter does not keep. A list keeps its length, since positions have
/// meaning. A weight that is dropped takes its averaged copy and its optimizer state along.
///
/// Throws ErrorKind::bad_request if a glob matches nothing or nothing would be left, and ErrorKind::ambiguous
/// if the optimizer's state for a dropped weight cannot be told from another's.
void select_entries(Checkpoint& checkpoint, const Filter& filter);

}  // namespace ckpt
