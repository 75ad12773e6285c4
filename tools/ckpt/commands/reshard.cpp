#include "commands/reshard.hpp"

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"

namespace ckpt::cli {
namespace {

class Reshard final : public Command {
 public:
  explicit Reshard(commands::JoinTeam join) : join_(std::move(join)) {}

  [[nodiscard]] Help help() const override {
    return {"reshard",
            "Rewrite a checkpoint, optimizer state included, to resume with FSDP, DeepSpeed or ZeRO on any "
            "number of GPUs",
            {"ckpt reshard deepspeed-run fsdp-run --to dcp --world-size 48",
             "ckpt reshard run/step-900 universal --to deepspeed",
             "torchrun --no-python --nproc-per-node 8 ckpt reshard run out --to dcp --distributed"}};
  }

  void declare(Arguments& arguments) override {
    constexpr std::int64_t kMostRanks = 65536;
    ReshardOptions& options = request_.options;
    arguments.required("IN", request_.input, kInputHelp);
    arguments.required("OUT", request_.output, "The folder to write");
    arguments.choice<std::optional<ShardLayout>, ShardLayout>(
        "--to", layout_,
        {{"dcp", ShardLayout::dcp}, {"deepspeed", ShardLayout::deepspeed}, {"zero", ShardLayout::zero}},
        "Write for FSDP (dcp), for DeepSpeed's stages 1 to 3, or for ZeroRedundancyOptimizer (zero). This "
        "option is required");
    arguments.answers(Action::choose_layout);
    arguments.count({"--world-size", "N",
                     "Write shards for N ranks. 'zero' needs this; the other layouts load at any world size"},
                    options.world_size, kMostRanks);
    arguments.answers(Action::give_rank_count);
    arguments.flag("--weights-only", request_.weights_only,
                   "Write only the model's weights, without the optimizer state or anything else");
    arguments.answers(Action::weights_only);
    arguments.option(
        {"--at", "PATH", "With --weights-only, take the model at this path if there are several"},
        request_.at);
    arguments.answers(Action::choose_subtree);
    declare_exclude(arguments, request_.filter, "Drop the entries whose paths match, such as a second model");
    arguments.flag("--strip-prefix", options.strip_prefix,
                   "Remove 'module.' and the other wrappers from the keys");
    arguments.answers(Action::strip_prefix);
    declare_parameter_order(arguments, options.order);
    arguments.size(
        {"--max-shard-size", "SIZE", "Limit each file of a DCP folder to SIZE. The default is 5GB"},
        request_.max_shard_size);
    declare_writing_flags(arguments, options.save);
    declare_distributed(arguments, is_distributed_);
    declare_opening(arguments, request_.opening, "--from-world-size");
  }

  Exit run(Console& console) override {
    if (!layout_) usage_error("name the layout with --to dcp, --to deepspeed or --to zero");
    require_no_pipe(request_.output);
    request_.options.layout = *layout_;
    if (is_distributed_) request_.join = muting_others(join_, console);
    const commands::ReshardResult& result = console.call(request_);
    if (!console.wants_report()) return Exit::yes;
    const Resharded& output = result.output;
    console.line(result.input.text());
    console.print("{} {}: {}, {} in {}", result.dry_run ? "would write" : "wrote", request_.output.name(),
                  counted(output.tensors, "tensor"), size_text(total_size(output.files)),
                  counted(output.files.size(), "file"));
    console.line("to resume from it, see \"Loading the output\" in the manual's resharding.md");
    return Exit::yes;
  }

 private:
  commands::ReshardRequest request_;
  commands::JoinTeam join_;
  std::optional<ShardLayout> layout_;
  bool is_distributed_ = false;
};

}  // namespace

CommandPtr reshard_command(commands::JoinTeam join) {
  return std::make_unique<Reshard>(std::move(join));
}

}  // namespace ckpt::cli
