#include "commands/inspect.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "page.hpp"
#include "reports/inspection.hpp"
#include "reports/run_listing.hpp"
#include "tree/provenance.hpp"

namespace ckpt::cli {
namespace {

class Inspect final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"inspect",
            "Show what a checkpoint holds, without loading it or running its code",
            {"ckpt inspect model.pt", "ckpt inspect run/step-900 --at model --all",
             "ckpt inspect --json model.safetensors", "ckpt inspect model.pt --html model.html"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.input, kInputHelp);
    arguments.option({"--at", "PATH", "Show only what is at this path, such as 'optimizer'"}, request_.at);
    arguments.answers(Action::choose_subtree);
    arguments.flag("--all", request_.all,
                   "Show every entry, instead of folding repeated layers and shortening lists");
    arguments.flag("--stats", request_.statistics,
                   "Read every tensor, and show its range, mean, standard deviation and share of zeros");
    page_.declare(arguments);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    request_.page = page_.parsed(console);
    const commands::InspectResult& result = console.call(request_);
    page_.report(result.page, console);
    if (console.json() || request_.page) return Exit::yes;
    const commands::Inspection& inspection = result.inspection;
    const bool wants_details =
        request_.opening.options.step || !request_.at.empty() || request_.statistics || request_.all;
    if (const std::optional<Run>& run = inspection.checkpoint.provenance->run; run && !wants_details) {
      print_run(*run, console);
      return Exit::yes;
    }
    console.line(commands::InputSummary(inspection.checkpoint).text(), Style::bold);
    print_facts(inspection, request_.all, console);
    console.line();
    request_.statistics ? print_statistics(inspection, console)
                        : print_tree(inspection, !request_.all, console);
    return Exit::yes;
  }

 private:
  commands::InspectRequest request_;
  PageArguments page_;
};

}  // namespace

CommandPtr inspect_command() {
  return std::make_unique<Inspect>();
}

}  // namespace ckpt::cli
