#pragma once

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
CommandPtr pack_command();
CommandPtr publish_command();
CommandPtr recover_command();
CommandPtr rename_command();
CommandPtr strip_prefix_command();
CommandPtr unpack_command();

}  // namespace ckpt::cli
