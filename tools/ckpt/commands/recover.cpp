#include "commands/recover.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"
#include "table.hpp"
#include "tree/paths.hpp"

namespace ckpt::cli {
namespace {

void print_losses(const std::vector<Loss>& losses, Console& console) {
  Table table("<<<");
  for (const auto& [path, reason, remedies, filled, parameter] : losses) {
    const bool is_numbered = path.find(parameter) == std::string::npos;
    table.row({filled ? Table::Cell("filled", Style::yellow) : Table::Cell("lost", Style::red),
               is_numbered ? fmt::format("{} ({})", path_text(path), path_text(parameter)) : path_text(path),
               console.advised(reason, remedies)});
  }
  table.print(console);
}

class Recover final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "recover",
        "Rescue every intact tensor from a truncated or damaged checkpoint",
        {"ckpt recover last.pt rescued.pt", "ckpt recover run/step-900 rescued.pt --fill-from run/step-800"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.input,
                       "A damaged or truncated file, or a folder with such a shard or with one missing");
    output_.declare_without_in_place(arguments);
    arguments.option(
        {"--fill-from", "OLDER",
         "Take each lost tensor or optimizer state from this older checkpoint, and list it as filled"},
        request_.fill_from);
    declare_accept_zeros(arguments, request_.accept_zeros);
    declare_parameter_order(arguments, request_.order);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    request_.output = output_.parsed();
    const commands::RecoverResult& result = console.call(request_);
    const std::vector<Loss>& losses = result.recovered.losses;
    if (!console.json()) print_losses(losses, console);
    if (console.wants_report()) {
      const auto filled = std::ranges::count(losses, true, &Loss::filled);
      console.print("rescued {}{}, lost {}; {}", counted(result.recovered.tensors, "tensor"),
                    filled == 0 ? "" : fmt::format(", filled {}", filled), std::ssize(losses) - filled,
                    written_text(result.output));
    }
    return exit_of(result);
  }

 private:
  commands::RecoverRequest request_;
  OutputArguments output_;
};

}  // namespace

CommandPtr recover_command() {
  return std::make_unique<Recover>();
}

}  // namespace ckpt::cli
