// A command parses, calls the library and prints.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "console.hpp"

namespace ckpt::cli {

enum class Exit : std::uint8_t { yes = 0, no = 1, trouble = 2 };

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

CommandPtr add_prefix_command();
CommandPtr average_command();
CommandPtr check_command();
CommandPtr consolidate_command();
CommandPtr convert_command();
CommandPtr diff_command();
CommandPtr hash_command();
CommandPtr inspect_command();
CommandPtr publish_command();
CommandPtr rename_command();
CommandPtr strip_prefix_command();

}  // namespace ckpt::cli
