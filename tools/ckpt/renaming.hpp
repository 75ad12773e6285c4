#pragma once

#include <span>

#include "ckpt/prefix.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "output.hpp"

namespace ckpt::cli {

/// A command that changes names and nothing else.
class RenamingCommand : public Command {
 public:
  void declare(Arguments& arguments) final;
  [[nodiscard]] Exit run(Console& console) final;

 protected:
  [[nodiscard]] const Input& input() const { return input_; }

 private:
  virtual void declare_rule(Arguments& arguments) = 0;
  [[nodiscard]] virtual RenameReport rename(Checkpoint& checkpoint, const std::string& at,
                                            Console& console) = 0;
  /// Adds to the --json result, or prints, what only this command has to say.
  virtual void add_to_result(Json& /*result*/) const {}
  virtual void print_details(Console& /*console*/) const {}
  /// What to say when no name has changed.
  [[nodiscard]] virtual std::string_view nothing_to_do() const = 0;

  std::string path_;
  std::string at_;
  ParameterOrder order_ = ParameterOrder::automatic;
  Input input_;
  Output output_;
};

/// A line for each state dict and optimizer that changed. Returns whether any did.
bool print_renamed(const RenameReport& report, Console& console);
[[nodiscard]] Json renamed_json(const RenameReport& report);

}  // namespace ckpt::cli
