// `--distributed`. Meeting the other workers needs LibTorch, so `ckpt-train` has these commands too.
#pragma once

#include "command.hpp"
#include "commands/output.hpp"

namespace ckpt::cli {

// `join` meets the workers that torchrun started, and sets Team::job to the command line.
CommandPtr consolidate_command(commands::JoinTeam join);
CommandPtr export_command(commands::JoinTeam join);
CommandPtr reshard_command(commands::JoinTeam join);

inline void declare_distributed(Arguments& arguments, bool& is_distributed) {
  arguments.flag("--distributed", is_distributed,
                 "Share the work among the workers that 'torchrun --no-python' started");
}

/// Makes all workers but the first report only their errors.
[[nodiscard]] inline commands::JoinTeam muting_others(commands::JoinTeam join, Console& console) {
  return [join = std::move(join), &console] {
    Team team = join();
    if (team.rank != 0) console.mute();
    return team;
  };
}

}  // namespace ckpt::cli
