#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// What a renaming did to one state dict or optimizer.
struct Renamed {
  std::string path;
  bool optimizer = false;
  std::size_t names = 0;
  std::size_t changed = 0;
  std::string example_before;  ///< The first name that changed.
  std::string example_after;
  std::vector<std::string> unchanged;
};

/// One entry for each state dict, and for each optimizer that names its parameters.
/// Names in `_metadata` follow. If two names would collide, the call throws and changes nothing.
using RenameReport = std::vector<Renamed>;

struct StripOptions {
  /// Removes this text once from each key that starts with it, instead of the known wrappers.
  std::optional<std::string> prefix;
  /// Also removes `module` in the middle of a key, as in `features.module.0.weight`.
  bool anywhere = false;
  /// Takes every `module` in the middle of a key for a real name, even one that may be a DataParallel's.
  bool keep_inner_modules = false;
  /// Limits the change to the subtree at this path.
  std::string at;
};

/// Removes what torch.compile, FSDP, activation checkpointing and Lightning add to names, wherever it
/// stands, and then a leading `module.` for as long as every key of a state dict has it.
///
/// Throws ErrorKind::ambiguous if there is nothing to remove but an inner `module` that is its parent's only
/// child, and ErrorKind::bad_request if no key has the given prefix.
RenameReport strip_prefix(Checkpoint& checkpoint, const StripOptions& options = {});

struct AddPrefixOptions {
  std::string prefix = "module.";
  /// Limits the change to the subtree at this path.
  std::string at;
};

/// Gives what the model would have saved inside DDP. An averaged copy beside a model
/// follows a prefix that is a real name, and not a wrapper.
RenameReport add_prefix(Checkpoint& checkpoint, const AddPrefixOptions& options = {});

}  // namespace ckpt
