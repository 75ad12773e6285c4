#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/prefix.hpp"
#include "ckpt/roles.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// Maps a key to its new name. Module paths in `_metadata` are passed with a dot at the end, and the root as
/// "".
using Rule = std::function<std::string(std::string_view)>;

struct Renaming {
  Part part;
  Names names;
  Rule rule = [](std::string_view name) { return std::string(name); };
};

/// The state dicts at or below `at`, and the optimizers there that name their parameters. Each starts with a
/// rule that changes nothing.
[[nodiscard]] std::vector<Renaming> renamable_parts(Value root, const std::string& at);

/// The first state dict among `renamings` that has all of these names; null if there is none.
[[nodiscard]] const Renaming* model_with(const Names& names, const std::vector<Renaming>& renamings);

/// Gives each set of EMA weights a rule that renames its keys to match its model's, if those change.
void let_copies_follow(std::vector<Renaming>& renamings);

/// Checks all of the renamings, and only then carries them out. Tensor names in the safetensors metadata are
/// renamed too.
RenameReport carry_out(Checkpoint& checkpoint, const std::vector<Renaming>& renamings);

}  // namespace ckpt
