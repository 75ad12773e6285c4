#include "distributed.hpp"

#include <fmt/ranges.h>

namespace ckpt::cli {

void Distribution::declare(Arguments& arguments) {
  arguments.flag("--distributed", is_wanted_, "Share the work among the workers of 'torchrun --no-python'");
}

std::optional<Team> Distribution::join(const Input& input, Console& console) const {
  if (!is_wanted_) return std::nullopt;
  Team team = join_();
  // The command line has only the name of this file.
  team.job += fmt::format("{}", input.parameters().value_or(ParameterGroups()));
  if (team.rank != 0) console.mute();
  return team;
}

}  // namespace ckpt::cli
