#include "commands/export.hpp"

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "distributed.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"

namespace ckpt::cli {
namespace {

/// What `export` and `merge-lora` share.
class ModelFolderCommand : public Command {
 public:
  Exit run(Console& console) override {
    require_no_pipe(request_.output);
    request_.options.save.max_shard_size = max_shard_size_.value_or(request_.options.save.max_shard_size);
    const commands::ExportResult& result = console.call(request_);
    if (!console.wants_report()) return Exit::yes;

    const ExportReport& report = result.report;
    console.line(result.input.text());
    if (!report.prefix.empty()) console.print("removed the prefix {}", report.prefix);
    for (const std::string& name : report.completeness.from_base)
      console.print("from the base model: {}", name);
    if (report.merged.layers > 0) console.print("merged {}", counted(report.merged.layers, "layer"));
    if (!report.merged.replaced.empty())
      console.print("took {} whole from the adapter: {}", counted(report.merged.replaced.size(), "tensor"),
                    list_some(report.merged.replaced));
    console.line(checked_text(report));
    console.print("{}{}{}", written_text(result.output),
                  report.dtype ? fmt::format(", {}", dtype_name(*report.dtype)) : "",
                  report.is_adapter ? ", an adapter" : "");
    return Exit::yes;
  }

 protected:
  void declare_scale(Arguments& arguments) {
    arguments.option(
        {"--scale", "S", "Multiply the adapter's update by S when it is merged. The default is 1"},
        [this](const std::string& text) {
          const std::optional<double> scale = parse_number<double>(text);
          if (!scale) usage_error("expected a number, such as 0.5");
          request_.options.scale = *scale;
        });
  }

  void declare_output(Arguments& arguments) {
    ExportOptions& options = request_.options;
    arguments.required("OUT", request_.output, "The folder to write");
    arguments.option({"--adapter-config", "FILE",
                      "Take the adapter's settings from this adapter_config.json, if none was saved with it"},
                     options.adapter_config);
    arguments.answers(Action::give_adapter_config);
    declare_dequantize(arguments, options.dequantize, options.block_size,
                       "Turn quantized weights, also those of the base model, into plain ones");
    declare_dtype(arguments, options.dtype);
    arguments.in_section(Argument::Section::writing, [&] {
      arguments.size({"--max-shard-size", "SIZE", "Limit each shard to SIZE. The default is 5GB"},
                     max_shard_size_);
    });
    declare_writing_flags(arguments, options.save);
  }

  commands::ExportRequest request_;

 private:
  static std::string checked_text(const ExportReport& report) {
    switch (report.completeness.checked_against) {
      case Reference::base_model: return "all names and shapes fit the base model";
      case Reference::family_table: return "all names and shapes fit the config";
      default: return "completeness was not checked, since that needs the base model's weights";
    }
  }

  std::optional<std::uint64_t> max_shard_size_;
};

class Export final : public ModelFolderCommand {
 public:
  explicit Export(commands::JoinTeam join) : join_(std::move(join)) {}

  [[nodiscard]] Help help() const override {
    return {"export",
            "Turn a run's folder into a folder that from_pretrained loads, with its config and tokenizer",
            {"ckpt export run model", "ckpt export run model --base-model meta-llama/Llama-3.1-8B --step 900",
             "ckpt export lora-run model --base-model base --merge"}};
  }

  void declare(Arguments& arguments) override {
    ExportOptions& options = request_.options;
    arguments.required("IN", request_.input,
                       "A run's output folder, one step of it, or any other checkpoint");
    arguments.option({"--base-model", "MODEL",
                      "Take the config, the tokenizer and any frozen weights that the run lacks from this "
                      "folder, or from the model of this name in the Hub's local cache"},
                     options.base_model);
    arguments.answers(Action::give_base_model);
    arguments.option(
        {"--prefix", "TEXT",
         "Take the model whose keys start with TEXT, such as 'student.', and leave out all else"},
        options.prefix);
    arguments.answers(Action::choose_prefix);
    arguments.flag("--merge", options.merge,
                   "Fold the run's LoRA adapter into its base model, instead of writing the adapter");
    declare_scale(arguments);
    declare_selection(arguments, options.selection);
    declare_output(arguments);
    declare_distributed(arguments, is_distributed_);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    if (is_distributed_) request_.join = muting_others(join_, console);
    return ModelFolderCommand::run(console);
  }

 private:
  commands::JoinTeam join_;
  bool is_distributed_ = false;
};

class MergeLora final : public ModelFolderCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"merge-lora",
            "Fold a PEFT LoRA adapter into its base model, and write a folder that from_pretrained loads",
            {"ckpt merge-lora base adapter merged",
             "ckpt merge-lora meta-llama/Llama-3.1-8B run merged --scale 0.5"}};
  }

  void declare(Arguments& arguments) override {
    request_.options.merge = true;
    arguments.required("BASE", request_.options.base_model.emplace(),
                       "The pretrained model: a folder, or a name in the Hub's local cache");
    arguments.required("ADAPTER", request_.input, "The adapter's folder, or the run that trained it");
    declare_scale(arguments);
    declare_output(arguments);
    declare_opening(arguments, request_.opening);
  }
};

}  // namespace

CommandPtr export_command(commands::JoinTeam join) {
  return std::make_unique<Export>(std::move(join));
}

CommandPtr merge_lora_command() {
  return std::make_unique<MergeLora>();
}

}  // namespace ckpt::cli
