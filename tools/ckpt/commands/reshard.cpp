#include <sstream>

#include "ckpt/ckpt.hpp"

#include "distributed.hpp"
#include "json.hpp"
#include "output.hpp"
#include "signals.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

class Reshard final : public Command {
 public:
  explicit Reshard(JoinTeam join) : distribution_(std::move(join)) {}

  [[nodiscard]] Help help() const override {
    return {"reshard",
            "Move a run to FSDP, DeepSpeed or ZeRO at any size, optimizer state included",
            {"ckpt reshard deepspeed-run fsdp-run --to dcp --world-size 48",
             "ckpt reshard run/step-900 universal --to deepspeed",
             "torchrun --no-python --nproc-per-node 8 ckpt reshard run out --to dcp --distributed"}};
  }

  void declare(Arguments& arguments) override {
    constexpr std::int64_t kMostRanks = 65536;
    arguments.required("IN", path_, "A checkpoint file or a folder of shards");
    arguments.required("OUT", output_, "The folder to write");
    arguments.choice<std::optional<ShardLayout>, ShardLayout>(
        "--to", layout_,
        {{"dcp", ShardLayout::dcp}, {"deepspeed", ShardLayout::deepspeed}, {"zero", ShardLayout::zero}},
        "For FSDP, for DeepSpeed's stages 1 to 3, or for ZeroRedundancyOptimizer");
    arguments.count({"--world-size", "N", "Cut for N ranks. 'zero' needs it; the others load at any size"},
                    options_.world_size, kMostRanks);
    arguments.flag("--weights-only", weights_only_,
                   "Leave out the optimizer state, and all else but the model");
    arguments.option({"--at", "PATH", "With --weights-only: the model to take, where there are several"},
                     at_);
    arguments.repeated({"--exclude", "GLOB", "Drop the entries that match, such as a second model"},
                       filter_.exclude);
    declare_allow_unmatched(arguments, filter_);
    arguments.flag("--strip-prefix", options_.strip_prefix, "Remove 'module.' and the other wrappers");
    declare_parameter_order(arguments, options_.order);
    arguments.option({"--max-shard-size", "SIZE", "The largest file of a DCP folder (default: 5GB)"},
                     [this](const std::string& text) {
                       options_.save.max_shard_size = parse_size(text);
                       has_shard_size_ = true;
                     });
    declare_writing_flags(arguments, options_.save);
    distribution_.declare(arguments);
    input_.declare(arguments, "--from-world-size");
  }

  Exit run(Console& console) override {
    if (!layout_) usage_error("name the layout with --to dcp, --to deepspeed or --to zero");
    if (!at_.empty() && !weights_only_)
      usage_error("--at needs --weights-only; to keep the optimizer, drop the other models with --exclude");
    if (has_shard_size_ && layout_ != ShardLayout::dcp) usage_error("--max-shard-size needs --to dcp");
    require_no_pipe(output_);
    options_.layout = *layout_;
    options_.parameters = input_.parameters();
    options_.save.team = distribution_.join(input_, console);
    options_.save.run = console.run_options();
    Checkpoint checkpoint = input_.open(path_, weights_only_ ? Need::weights : Need::everything, console);
    const Json origin = origin_json(checkpoint);
    const std::string found = origin_text(checkpoint);
    prepare(checkpoint);

    Resharded result;
    {
      const DeferredSignals deferred;
      result = reshard(checkpoint, output_, options_);
    }
    console.notes(checkpoint.notes);
    if (console.json()) {
      console.result({{"input", origin},
                      {"output",
                       {{"format", shard_layout_name(*layout_)},
                        {"tensors", result.tensors},
                        {"files", files_json(result.files)},
                        {"dry_run", options_.save.dry_run}}},
                      {"recipe", result.recipe}});
    } else if (!console.quiet()) {
      console.line(found);
      print_result(result, console);
    }
    return Exit::yes;
  }

 private:
  void prepare(Checkpoint& checkpoint) {
    if (!filter_.empty()) select_entries(checkpoint, filter_);
    if (weights_only_) {
      select_weights(checkpoint, /*averaged=*/false, at_);
      const Value weights = std::exchange(checkpoint.root, checkpoint.tree.dict());
      checkpoint.tree.set(checkpoint.root, "model", weights);
    }
  }

  void print_result(const Resharded& result, Console& console) const {
    console.print("{} {}: {}, {} in {}", options_.save.dry_run ? "would write" : "wrote", output_,
                  counted(result.tensors, "tensor"), size_text(total_size(result.files)),
                  counted(result.files.size(), "file"));
    console.line("to load it, on every rank:");
    console.line();
    std::istringstream lines(result.recipe);
    for (std::string line; std::getline(lines, line);) console.line(line);
  }

  std::string path_;
  std::string output_;
  std::optional<ShardLayout> layout_;
  std::string at_;
  Filter filter_;
  bool weights_only_ = false;
  bool has_shard_size_ = false;
  ReshardOptions options_;
  Distribution distribution_;
  Input input_;
};

}  // namespace

CommandPtr reshard_command(JoinTeam join) {
  return std::make_unique<Reshard>(std::move(join));
}

}  // namespace ckpt::cli
