#include <array>

#include "commands.hpp"

int main(int argc, char** argv) {
  const std::array commands = {trainer::train_command(), trainer::verify_command()};
  return ckpt::cli::run_program({argv, static_cast<std::size_t>(argc)}, commands);
}
