#include "ckpt/diff.hpp"

#include <algorithm>
#include <array>

#include "commands.hpp"
#include "input.hpp"
#include "json.hpp"
#include "output.hpp"
#include "page/page.hpp"
#include "reports/differences.hpp"
#include "units.hpp"
#include "workflows/side_files.hpp"

namespace ckpt::cli {
namespace {

class Diff final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"diff",
            "Compare what two checkpoints mean, whatever their format or sharding; exit 1 if they differ",
            {"ckpt diff step-100.pt step-200.pt",
             "ckpt diff run/step-900 model.safetensors --weights --ignore-prefix",
             "ckpt diff fp32.pt bf16.pt --ignore-dtype --rtol 0.01",
             "ckpt diff base.pt tuned.pt --html changes.html"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("A", first_, "The first checkpoint; changes are relative to it");
    arguments.required("B", second_, "The second");
    arguments.option({"--rtol", "R", "Allow |a - b| up to atol + R * |b|, as torch.allclose does"},
                     [this](const std::string& text) { options_.rtol = parse_real(text); });
    arguments.option({"--atol", "A", "The absolute part of that tolerance"},
                     [this](const std::string& text) { options_.atol = parse_real(text); });
    arguments.flag("--ignore-dtype", options_.ignore_dtype, "Compare tensors by their values alone");
    arguments.flag("--ignore-prefix", options_.ignore_prefix,
                   "Pair keys that differ by a wrapper or a prefix");
    arguments.flag("--weights", options_.weights_only,
                   "Compare the models' weights alone, wherever they are kept");
    arguments.repeated({"--include", "GLOB", "Compare only the entries that match"}, options_.filter.include);
    arguments.repeated({"--exclude", "GLOB", "Pass over the entries that match"}, options_.filter.exclude);
    declare_allow_unmatched(arguments, options_.filter);
    arguments.option({"--at", "PATH", "Compare only what lies at this path in each"}, at_);
    arguments.flag("--all", all_, "Shorten no lists");
    page_.declare(arguments);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    page_.validate(console);
    const Need need = options_.weights_only ? Need::weights : Need::everything;
    Checkpoint first = input_.open_one_of_several(first_, need, console);
    Checkpoint second = input_.open_one_of_several(second_, need, console);
    input_.require_options_used(std::array{first.origin, second.origin}, console);
    if (!options_.weights_only) add_side_files(first, second);
    for (Checkpoint* side : {&first, &second}) {
      select_subtree(*side, at_);
      if (options_.weights_only) note_beside_weights(*side);
    }
    options_.stop_at_first = console.quiet() && !console.json() && !page_.is_wanted();
    options_.run = console.run_options();
    const DiffReport report = diff(first, second, options_);
    console.notes(first.notes);
    console.notes(second.notes);
    const bool is_misaligned =
        report.tensors_compared == 0 &&
        std::ranges::count(report.differences, Difference::Kind::only_in_first, &Difference::kind) > 0;
    if (is_misaligned && !options_.weights_only)
      console.note(
          {Note::Level::info, "no tensor has the same path in both; --weights finds each one's model"});
    if (page_.is_wanted())
      page_.write(differences_page(first, second, report, options_.run),
                  {.other_inputs = {first.origin, second.origin}}, console);
    if (console.json()) {
      console.result(differences_json(report));
    } else if (!console.quiet() && !page_.is_wanted()) {
      print_differences(report, all_, console);
    }
    return report.same() ? Exit::yes : Exit::no;
  }

 private:
  std::string first_;
  std::string second_;
  std::string at_;
  DiffOptions options_;
  bool all_ = false;
  PageOutput page_;
  Input input_;
};

}  // namespace

CommandPtr diff_command() {
  return std::make_unique<Diff>();
}

}  // namespace ckpt::cli
