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
  /// Applied in turn, each to the result of the one before.
  std::vector<KeyMap> maps;
  /// Limits the change to the subtree at this path.
  std::string at;
};

/// Renames the keys of every state dict, and the names in optimizer state. An averaged copy follows its
/// model.
///
/// Throws ErrorKind::bad_request for a map that changes no key.
RenameReport rename_keys(Checkpoint& checkpoint, const RenameOptions& options);

struct RenameLikeOptions {
  /// Limits the change to the subtree at this path.
  std::string at;
};

struct PrefixChange {
  std::string from;
  std::string to;
  std::size_t keys = 0;
};

struct RenameLikeReport {
  RenameReport renamed;
  std::vector<PrefixChange> changes;     ///< The most used first.
  std::vector<std::string> unexpected;   ///< Keys, as they now are, that the other lacks.
  std::vector<std::string> missing;      ///< The other's keys that nothing here fits.
  std::vector<std::string> other_shape;  ///< Keys that now agree, while their shapes do not.
};

/// Works out the prefix changes that make the model's keys those of `other`'s model, going by the ends of the
/// names and by the shapes. A key that could be paired in two ways is left over, and so is a single layer
/// that would need another name or number.
///
/// Throws ErrorKind::bad_request if no key fits.
RenameLikeReport rename_like(Checkpoint& checkpoint, const Checkpoint& other,
                             const RenameLikeOptions& options = {});

}  // namespace ckpt
