#include "ckpt/select.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "json.hpp"
#include "reports/inspection.hpp"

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
    arguments.required("IN", path_, "A checkpoint file, a folder of shards or a Hub index");
    arguments.option({"--at", "PATH", "Show only what lies at this path"}, at_);
    arguments.flag("--all", all_, "Fold no layers and shorten no lists");
    arguments.flag("--stats", statistics_, "Read every tensor for its range, mean, deviation and zeros");
    page_.declare(arguments);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    page_.validate(console);
    auto& [checkpoint, summary, statistics] = inspection_;
    checkpoint = input_.open(path_, Need::anything, console);
    if (!at_.empty()) select_subtree(checkpoint, at_);
    summary = summarize(checkpoint.root);
    if (statistics_ || page_.is_wanted())
      statistics = statistics_of(inspection_.tensors(), console.run_options());
    console.notes(checkpoint.notes);
    if (page_.is_wanted())
      page_.write(inspection_page(inspection_, all_, console.run_options()), checkpoint.origin, console);
    if (console.json()) {
      console.result(inspection_json(inspection_));
    } else if (!page_.is_wanted()) {
      console.line(origin_text(checkpoint), Style::bold);
      print_facts(inspection_, all_, console);
      console.line();
      statistics_ ? print_statistics(inspection_, console) : print_tree(inspection_, !all_, console);
    }
    return Exit::yes;
  }

 private:
  std::string path_;
  std::string at_;
  bool all_ = false;
  bool statistics_ = false;
  PageOutput page_;
  Input input_;
  // Kept to the end of the process, which frees it faster than its destructor.
  Inspection inspection_;
};

}  // namespace

CommandPtr inspect_command() {
  return std::make_unique<Inspect>();
}

}  // namespace ckpt::cli
