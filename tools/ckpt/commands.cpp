#include "commands.hpp"

#include <array>
#include <iterator>

namespace ckpt::cli {

std::vector<CommandPtr> checkpoint_commands(const commands::JoinTeam& join) {
  auto listed = std::to_array<CommandPtr>(
      {inspect_command(), strip_prefix_command(), add_prefix_command(), rename_command(),
       consolidate_command(join), reshard_command(join), convert_command(), export_command(join),
       merge_lora_command(), transfer_command(), average_command(), diff_command(), hash_command(),
       check_command(), recover_command(), publish_command(), pack_command(), unpack_command()});
  return {std::make_move_iterator(listed.begin()), std::make_move_iterator(listed.end())};
}

}  // namespace ckpt::cli
