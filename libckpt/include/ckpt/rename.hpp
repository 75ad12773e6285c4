// Renames state dict keys; the rules at the top of prefix.hpp apply. No other thread may use the renamed
// checkpoint during these calls.
#pragma once

#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/prefix.hpp"

namespace ckpt {

struct KeyMap {
  std::string pattern;      ///< An ECMAScript regular expression, which may match anywhere in a key.
  std::string replacement;  ///< `\1` or `$1` stands for the first group.
};

struct RenameOptions {
  /// The maps are applied in order, each to the result of the previous one.
  std::vector<KeyMap> maps;
  /// Limits the change to the subtree at this path.
  std::string at;
};

/// Applies the maps to the keys of every state dict, and to the parameter names in optimizer state. An EMA
/// copy is renamed to match its model.
///
/// Throws ErrorKind::bad_request if a map is malformed or changes no key.
RenameReport rename_keys(Checkpoint& checkpoint, const RenameOptions& options);

struct RenameLikeOptions {
  /// Limits the change to the subtree at this path.
  std::string at;
};

/// A prefix that rename_like() replaced, and the number of keys in which it did.
struct PrefixChange {
  std::string from;
  std::string to;
  std::size_t keys = 0;
};

struct RenameLikeReport {
  RenameReport renamed;
  std::vector<PrefixChange> changes;     ///< Sorted by the number of keys, largest first.
  std::vector<std::string> unexpected;   ///< The keys, after renaming, that `other` does not have.
  std::vector<std::string> missing;      ///< The keys of `other` that no key was matched to.
  std::vector<std::string> other_shape;  ///< The keys that both models have, with different shapes.
};

/// Changes the prefixes of the model's keys so that they match the keys of the model in `other`.
///
/// Keys are matched by the ends of their names and by their shapes. A key that could match in two ways stays
/// unmatched, and so does a single layer that would need a different name or index.
///
/// Throws as choose_weights() does for either checkpoint, and ErrorKind::bad_request if no key matches or the
/// model is a pickled module.
RenameLikeReport rename_like(Checkpoint& checkpoint, const Checkpoint& other,
                             const RenameLikeOptions& options = {});

}  // namespace ckpt
