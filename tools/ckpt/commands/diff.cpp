#include "commands/diff.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "page.hpp"
#include "reports/differences.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

class Diff final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "diff",
        "Compare the contents of two checkpoints, whatever their format or sharding; exit 1 if they differ",
        {"ckpt diff step-100.pt step-200.pt",
         "ckpt diff run/step-900 model.safetensors --weights --ignore-prefix",
         "ckpt diff fp32.pt bf16.pt --ignore-dtype --rtol 0.01",
         "ckpt diff base.pt tuned.pt --html changes.html"}};
  }

  void declare(Arguments& arguments) override {
    DiffOptions& options = request_.options;
    arguments.required("A", request_.first, "The first checkpoint. Changes are measured relative to it");
    arguments.required("B", request_.second, "The second checkpoint");
    arguments.option(
        {"--rtol", "R", "Count elements as equal if |a - b| <= atol + R * |b|, as torch.allclose does"},
        [&options](const std::string& text) { options.rtol = parse_real(text); });
    arguments.option({"--atol", "A",
                      "Set the absolute part of that tolerance. Without a tolerance, the bits must be equal"},
                     [&options](const std::string& text) { options.atol = parse_real(text); });
    arguments.flag("--ignore-dtype", options.ignore_dtype,
                   "Compare tensors of different dtypes by their values");
    declare_dequantize(
        arguments, request_.dequantize, request_.block_size,
        "Compare quantized weights by the values that they stand for. It implies --ignore-dtype");
    arguments.flag("--ignore-prefix", options.ignore_prefix,
                   "Pair keys that differ only by a prefix or a wrapper, such as 'module.'");
    arguments.flag("--weights", request_.selection.weights_only,
                   "Compare only the models' weights, wherever each checkpoint keeps them");
    arguments.answers(Action::weights_only);
    declare_selection(arguments, request_.selection);
    arguments.flag("--all", all_, "List every difference, however many there are");
    page_.declare(arguments);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    request_.page = page_.parsed(console);
    request_.options.stop_at_first = console.quiet() && !console.json() && !request_.page;
    const commands::DiffResult& result = console.call(request_);
    page_.report(result.page, console);
    if (console.wants_report() && !request_.page) print_differences(result.report, all_, console);
    return exit_of(result);
  }

 private:
  commands::DiffRequest request_;
  bool all_ = false;
  PageArguments page_;
};

}  // namespace

CommandPtr diff_command() {
  return std::make_unique<Diff>();
}

}  // namespace ckpt::cli
