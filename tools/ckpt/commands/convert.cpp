#include "commands/convert.hpp"

#include <map>

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"
#include "reports/renamed.hpp"
#include "tree/paths.hpp"

namespace ckpt::cli {
namespace {

void print_simplified(const std::vector<Simplified>& simplified, Console& console) {
  std::map<std::string, std::vector<std::string>> paths;
  for (const auto& [path, was, became] : simplified) {
    paths[became.empty() ? "dropped " + was : fmt::format("simplified {} to {}", was, became)].push_back(
        path_text(path));
  }
  for (const auto& [what, where] : paths) console.print("{}: {}", what, list_some(where, 8));
}

class Convert final : public Command {
 public:
  /// Only `consolidate` has a `join`, and so can be distributed.
  Convert(Help help, commands::JoinTeam join) : help_(std::move(help)), join_(std::move(join)) {}

  [[nodiscard]] Help help() const override { return help_; }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.input, kInputHelp);
    arguments.flag("--weights-only", request_.selection.weights_only,
                   "Write only the model's weights, as a plain state dict");
    arguments.answers(Action::weights_only);
    declare_selection(arguments, request_.selection);
    declare_changes(arguments, request_);
    output_.declare(arguments);
    if (join_) declare_distributed(arguments, is_distributed_);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    request_.output = output_.parsed();
    if (is_distributed_) request_.join = muting_others(join_, console);
    const commands::ConvertResult& result = console.call(request_);
    if (!console.wants_report()) return Exit::yes;
    console.print("{}, {}, {}", result.input.text(), counted(result.found.tensors, "tensor"),
                  size_text(result.found.bytes));
    if (const auto& [tensors, schemes, dtype] = result.dequantized; request_.dequantize)
      console.line(tensors == 0 ? "nothing to dequantize"
                                : fmt::format("dequantized {} to {}: {}", counted(tensors, "tensor"),
                                              dtype_name(dtype), list_some(schemes)));
    print_simplified(result.simplified, console);
    if ((request_.strip_prefix || request_.selection.anywhere) && !print_renamed(result.renamed, console))
      console.line("nothing to strip");
    if (request_.dtype)
      console.print("cast {} to {}", counted(result.cast.tensors, "tensor"), dtype_name(*request_.dtype));
    console.line(written_text(result.output));
    return Exit::yes;
  }

 private:
  Help help_;
  commands::JoinTeam join_;
  bool is_distributed_ = false;
  commands::ConvertRequest request_;
  OutputArguments output_;
};

}  // namespace

CommandPtr consolidate_command(commands::JoinTeam join) {
  return std::make_unique<Convert>(
      Help{"consolidate",
           "Join FSDP, DeepSpeed or ZeRO shards into one file, optimizer state included",
           {"ckpt consolidate run/step-900 full.pt",
            "ckpt consolidate run/step-900 full.pt --param-order model",
            "ckpt consolidate run model.safetensors --strip-prefix --dtype bfloat16"}},
      std::move(join));
}

CommandPtr convert_command() {
  return std::make_unique<Convert>(
      Help{"convert",
           "Write any checkpoint, or a part of it, as torch.save, safetensors or a Hub folder",
           {"ckpt convert model.pt model.safetensors",
            "ckpt convert last.ckpt small.pt --weights-only --dtype float16",
            "ckpt convert model.pt hub-folder --format hub --max-shard-size 2GB"}},
      nullptr);
}

}  // namespace ckpt::cli
