#include <array>
#include <cstdio>
#include <cstdlib>

#include "commands.hpp"
#include "trainer.hpp"

int main(int argc, char** argv) {
  using namespace ckpt::cli;
  const std::span words(argv, static_cast<std::size_t>(argc));
  if (needs_trainer(words)) return hand_over_to_trainer(words);
  const std::array commands = {inspect_command(), strip_prefix_command(), add_prefix_command(),
                               rename_command(),  consolidate_command(),  reshard_command(),
                               convert_command(), average_command(),      diff_command(),
                               hash_command(),    check_command(),        recover_command(),
                               publish_command(), pack_command(),         unpack_command()};
  const int code = run_program(words, commands, kTrainerHelp);
  std::fflush(stdout);
  std::_Exit(code);  // without taking the commands' trees apart node by node
}
