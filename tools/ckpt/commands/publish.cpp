#include "ckpt/publish.hpp"

#include "ckpt/text.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "json.hpp"
#include "output.hpp"
#include "signals.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

class Publish final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"publish",
            "Check a checkpoint, and write its bare weights under a hashed name, with sums and a manifest",
            {"ckpt publish last.ckpt release --name resnet50",
             "ckpt publish run/step-900 release --name llama --ema --dtype bfloat16 --format both"}};
  }

  void declare(Arguments& arguments) override {
    using Formats = std::vector<OutputFormat>;
    arguments.required("IN", path_, "A checkpoint file, a folder of shards or a Hub index");
    arguments.required("DIR", folder_, "The folder to write into");
    arguments.option({"--name", "NAME", "The start of the files' names (required)"}, options_.name);
    arguments.choice<Formats>("--format", options_.formats,
                              {{"torch", {OutputFormat::torch}},
                               {"safetensors", {OutputFormat::safetensors}},
                               {"both", {OutputFormat::torch, OutputFormat::safetensors}}},
                              "What to write (default: torch)");
    arguments.option({"--at", "PATH", "Where the weights are, if there are several sets"}, options_.at);
    arguments.flag("--ema", options_.averaged, "Take the averaged copy of the weights");
    declare_dtype(arguments, options_.dtype);
    arguments.flag("--allow-non-finite", options_.allow_non_finite, "Publish weights with NaN or infinity");
    declare_accept_zeros(arguments, options_.accept_zeros);
    declare_inner_modules(arguments, options_);
    arguments.flag("--keep-extra-state", options_.keep_extra_state,
                   "Publish extra state that holds text or numbers which may be private");
    arguments.flag("-f,--force", options_.overwrite,
                   "Replace the manifest of an earlier release of this name");
    arguments.flag("--sync", options_.sync, "Wait until the files are on the disk");
    arguments.flag("-n,--dry-run", options_.dry_run, "Check everything, and write nothing");
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    require_no_pipe(folder_);
    if (options_.name.empty()) usage_error("--name is required; see 'ckpt publish --help'");
    Checkpoint checkpoint = input_.open(path_, Need::weights, console);
    const Json origin = origin_json(checkpoint);
    options_.run = console.run_options();
    const Published published = [&] {
      const DeferredSignals deferred;
      return publish(std::move(checkpoint), folder_, options_);
    }();
    console.notes(published.notes);
    if (console.json()) {
      console.result(result_json(origin, published));
    } else if (!console.quiet()) {
      print(published, console);
    }
    return Exit::yes;
  }

 private:
  [[nodiscard]] std::string in_folder(const std::string& name) const {
    return std::filesystem::path(folder_) / name;
  }

  [[nodiscard]] Json result_json(const Json& origin, const Published& published) const {
    Json files = Json::array();
    for (const PublishedFile& file : published.files) {
      files.push_back({{"name", in_folder(file.name)},
                       {"format", output_format_name(file.format)},
                       {"bytes", file.size},
                       {"sha256", file.sha256}});
    }
    return {{"input", origin},
            {"files", files},
            {"manifest", in_folder(published.manifest)},
            {"weights_digest", published.weights_digest},
            {"totals", totals_json(published.totals)},
            {"dry_run", options_.dry_run}};
  }

  void print(const Published& published, Console& console) const {
    console.print("{}, {} parameters", counted(published.totals.tensors, "tensor"),
                  count_text(published.totals.elements));
    console.print("weights digest {}", published.weights_digest);
    for (const PublishedFile& file : published.files)
      console.print("published {} ({}, read back and compared)", in_folder(file.name), size_text(file.size));
    if (options_.dry_run) {
      console.print("would publish {} into {}", size_text(published.totals.bytes), folder_);
    } else {
      console.print("listed in {} and {}", in_folder("SHA256SUMS"), in_folder(published.manifest));
    }
  }

  std::string path_;
  std::string folder_;
  PublishOptions options_;
  Input input_;
};

}  // namespace

CommandPtr publish_command() {
  return std::make_unique<Publish>();
}

}  // namespace ckpt::cli
