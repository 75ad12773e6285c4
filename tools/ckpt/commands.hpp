#pragma once

#include <vector>

#include "command.hpp"
#include "distributed.hpp"

namespace ckpt::cli {

CommandPtr add_prefix_command();
CommandPtr average_command();
CommandPtr check_command();
CommandPtr convert_command();
CommandPtr diff_command();
CommandPtr hash_command();
CommandPtr inspect_command();
CommandPtr merge_lora_command();
CommandPtr pack_command();
CommandPtr publish_command();
CommandPtr recover_command();
CommandPtr rename_command();
CommandPtr strip_prefix_command();
CommandPtr transfer_command();
CommandPtr unpack_command();

/// All that need no LibTorch, in the order of the help.
std::vector<CommandPtr> checkpoint_commands(const commands::JoinTeam& join);

}  // namespace ckpt::cli
