#include "commands/transfer.hpp"

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"

namespace ckpt::cli {
namespace {

class Transfer final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "transfer",
        "Fit a checkpoint to a changed model, such as one with a new head, along with its EMA and optimizer",
        {"ckpt transfer last.pth start.pth --to new-model.pth",
         "ckpt transfer moco.pth start.pth --to resnet.pth --submodule encoder_q"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.input, kInputHelp);
    arguments.option(
        {"--to", "NEW",
         "Take the keys and shapes from this state dict of the freshly built model. This option is required"},
        fresh_);
    arguments.option({"--params", "FILE",
                      "Read the new optimizer's parameter list from this JSON file: for each group, the "
                      "names of its parameters in order"},
                     request_.new_parameters);
    arguments.answers(Action::list_new_parameters);
    arguments.flag("--allow-mostly-new", request_.allow_mostly_new,
                   "Go on even if less than half of NEW's elements would come from IN");
    arguments.answers(Action::allow_mostly_new);
    arguments.flag("--weights-only", request_.selection.weights_only,
                   "Write only the model's weights, as a plain state dict");
    arguments.answers(Action::weights_only);
    declare_choice_of_model(arguments, request_.selection);
    declare_parameter_order(arguments, request_.order);
    output_.declare(arguments);
    declare_opening(arguments, request_.opening, "--world-size", "--old-params");
  }

  Exit run(Console& console) override {
    if (!fresh_) usage_error("--to is required; see 'ckpt transfer --help'");
    request_.fresh = *fresh_;
    request_.output = output_.parsed();
    const commands::TransferResult& result = console.call(request_);
    if (!console.wants_report()) return Exit::yes;
    const TransferReport& report = result.report;
    console.print("kept {}: {} of {} elements", counted(report.kept.size(), "tensor"),
                  count_text(report.kept_elements), count_text(report.elements));
    for (const auto& [what, keys] :
         {std::pair("replaced", &report.replaced), {"added", &report.added}, {"dropped", &report.dropped}}) {
      if (!keys->empty())
        console.print("{} {}: {}", what, counted(keys->size(), "tensor"), list_some(*keys, 12));
    }
    console.line(written_text(result.output));
    return Exit::yes;
  }

 private:
  commands::TransferRequest request_;
  std::optional<Location> fresh_;
  OutputArguments output_;
};

}  // namespace

CommandPtr transfer_command() {
  return std::make_unique<Transfer>();
}

}  // namespace ckpt::cli
