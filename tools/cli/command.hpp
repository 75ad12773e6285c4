// A command parses, calls the library and prints.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "console.hpp"

namespace ckpt::cli {

enum class Exit : std::uint8_t { yes = 0, no = 1, trouble = 2 };

[[nodiscard]] inline Exit exit_of(const commands::Result& result) {
  return result.is_yes ? Exit::yes : Exit::no;
}

struct Help {
  std::string name;
  std::string purpose;  ///< One line.
  std::vector<std::string> examples;
};

class Command {
 public:
  virtual ~Command() = default;

  [[nodiscard]] virtual Help help() const = 0;
  /// Binds the command's arguments to its members.
  virtual void declare(Arguments& arguments) = 0;
  [[nodiscard]] virtual Exit run(Console& console) = 0;
};

using CommandPtr = std::unique_ptr<Command>;

/// All of a program's `main`: parses, runs the command, and turns an exception into one line and exit code 2.
[[nodiscard]] int run_program(std::span<char*> words, std::span<const CommandPtr> commands);

}  // namespace ckpt::cli
