// Adds and removes key prefixes such as DDP's `module.`. No other thread may use the checkpoint during
// these calls.
//
// Every function that renames keys, here and in rename.hpp, also updates the names in `_metadata` and in
// optimizer state. If two keys would get the same name, it throws ErrorKind::bad_request and renames nothing.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// How the names in one state dict or one optimizer state changed.
struct Renamed {
  std::string path;
  bool optimizer = false;  ///< True if `path` is an optimizer state.
  std::size_t names = 0;   ///< The number of names, changed or not.
  std::size_t changed = 0;
  std::string example_before;  ///< The first name that changed.
  std::string example_after;
  std::vector<std::string> unchanged;
};

/// One entry for each state dict, and for each optimizer state that names its parameters.
using RenameReport = std::vector<Renamed>;

struct StripOptions {
  /// If set, this text is removed once from each key that starts with it, and wrappers are left alone.
  std::optional<std::string> prefix;
  /// Also removes `module` in the middle of a key, as in `features.module.0.weight`.
  bool anywhere = false;
  /// Treats every `module` in the middle of a key as a real submodule name, even if it may come from
  /// a DataParallel.
  bool keep_inner_modules = false;
  /// Limits the change to the subtree at this path.
  std::string at;
};

/// Removes wrappers from the keys of every state dict.
///
/// The names that torch.compile, FSDP, activation checkpointing and Lightning add are removed wherever they
/// occur in a key. A leading `module.` is then removed for as long as every key of the state dict has one.
///
/// Throws ErrorKind::ambiguous if the only thing to remove is an inner `module` that is its parent's only
/// child; set `anywhere` or `keep_inner_modules` to decide. Throws ErrorKind::bad_request if no key starts
/// with `prefix`, if `anywhere` is combined with either of the other two, or if the model is a pickled
/// module. Throws ErrorKind::unsupported if only keys outside a state dict have the prefix.
RenameReport strip_prefix(Checkpoint& checkpoint, const StripOptions& options = {});

struct AddPrefixOptions {
  std::string prefix = "module.";
  /// Limits the change to the subtree at this path.
  std::string at;
};

/// Adds a prefix to the keys of every state dict. The default gives the keys that the model would have inside
/// DDP. An EMA copy of the model gets the prefix only if it is a submodule name, not a wrapper.
///
/// Throws ErrorKind::bad_request if the prefix is empty or there is no state dict.
RenameReport add_prefix(Checkpoint& checkpoint, const AddPrefixOptions& options = {});

}  // namespace ckpt
