#include <array>

#include <fmt/ranges.h>

#include "commands.hpp"
#include "distributed.hpp"
#include "launch.hpp"

int main(int argc, char** argv) {
  using namespace ckpt::cli;
  const std::span words(argv, static_cast<std::size_t>(argc));
  const auto join = [words] {
    ckpt::Team team = trainer::join_torchrun();
    team.job = fmt::format("{}", std::vector<std::string>(words.begin() + 1, words.end()));
    return team;
  };
  const std::array commands = {trainer::train_command(),     trainer::verify_command(),
                               trainer::update_bn_command(), consolidate_command(join),
                               reshard_command(join),        export_command(join)};
  return run_program(words, commands);
}
