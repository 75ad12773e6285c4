#include "commands/publish.hpp"

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"

namespace ckpt::cli {
namespace {

class Publish final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "publish",
        "Check a checkpoint, and write its weights for release under a hashed name, with sums and a manifest",
        {"ckpt publish last.ckpt release --name resnet50",
         "ckpt publish run/step-900 release --name llama --ema --dtype bfloat16 --format both"}};
  }

  void declare(Arguments& arguments) override {
    PublishOptions& options = request_.options;
    arguments.required("IN", request_.input, kInputHelp);
    arguments.required("DIR", request_.folder, "The folder to write into. It may hold other releases");
    arguments.option({"--name", "NAME", "Start the files' names with NAME. This option is required"},
                     options.name);
    arguments.choice<std::vector<OutputFormat>>("--format", options.formats,
                                                {{"torch", {OutputFormat::torch}},
                                                 {"safetensors", {OutputFormat::safetensors}},
                                                 {"both", {OutputFormat::torch, OutputFormat::safetensors}}},
                                                "Write the weights in this format. The default is torch");
    declare_selection(arguments, request_.selection);
    declare_like(arguments, request_.like);
    declare_dtype(arguments, options.dtype);
    arguments.flag("--allow-non-finite", options.allow_non_finite,
                   "Publish the weights even if they hold NaN or infinity");
    arguments.answers(Action::allow_non_finite);
    declare_accept_zeros(arguments, options.accept_zeros);
    declare_keep_inner_modules(arguments, options.keep_inner_modules);
    arguments.flag("--keep-extra-state", options.keep_extra_state,
                   "Publish a module's extra state even if it holds text or numbers that may be private");
    arguments.answers(Action::keep_extra_state);
    arguments.flag("-f,--force", options.overwrite,
                   "Replace the manifest of an earlier release of this name");
    arguments.answers(Action::overwrite);
    arguments.flag("--sync", options.sync, "Wait until the files are on the disk");
    arguments.flag("-n,--dry-run", options.dry_run, "Check everything, and write nothing");
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    require_no_pipe(request_.folder);
    if (request_.options.name.empty()) usage_error("--name is required; see 'ckpt publish --help'");
    const commands::PublishResult& result = console.call(request_);
    if (!console.wants_report()) return Exit::yes;
    const Published& published = result.published;
    const std::uint64_t statistics = published.batch_norm_statistics;
    console.print(
        "{}, {} parameters{}", counted(published.totals.tensors, "tensor"),
        count_text(published.totals.elements - statistics),
        statistics == 0 ? "" : fmt::format(" and {} batch-norm statistics", count_text(statistics)));
    if (request_.like) console.print("the names and shapes are those of {}", request_.like->name());
    console.print("weights digest {}", published.weights_digest);
    for (const PublishedFile& file : published.files)
      console.print("published {} ({}, read back and compared)", file.name, size_text(file.size));
    if (result.dry_run) {
      console.print("would publish {} into {}", size_text(published.totals.bytes), request_.folder.name());
    } else {
      console.print("listed in {} and {}", result.list_of_sums, published.manifest);
    }
    return Exit::yes;
  }

 private:
  commands::PublishRequest request_;
};

}  // namespace

CommandPtr publish_command() {
  return std::make_unique<Publish>();
}

}  // namespace ckpt::cli
