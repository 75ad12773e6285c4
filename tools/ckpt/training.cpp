#include "training.hpp"

namespace ckpt::cli {

Help TrainCommand::help() const {
  return {"train",
          "Train a small model alone, or with DataParallel, DDP, ZeRO or FSDP",
          {"ckpt train --strategy ddp --nproc 2 --out run",
           "ckpt train config.json --resume run/last.pt --out run",
           "torchrun --no-python --nproc-per-node 2 ckpt train config.json --out run"}};
}

void TrainCommand::declare(Arguments& arguments) {
  constexpr std::int64_t kMostReplicas = 1024;
  arguments.optional("CONFIG", config_path_,
                     "A training config in ClassyVision's format. Without one, a built-in config is used");
  std::vector<std::pair<std::string, std::size_t>> strategies;
  for (const std::string_view name : kStrategyNames) strategies.emplace_back(name, strategies.size());
  arguments.choice("--strategy", strategy_, strategies,
                   "Train with this kind of parallelism. The default is zero if the config asks for that "
                   "optimizer, ddp for several processes, and otherwise single");
  arguments.count(
      {"--nproc", "N", "Train with N ranks or replicas. The default is 2, or 1 for the strategy single"},
      replicas_, kMostReplicas);
  arguments.option(
      {"--out", "DIR",
       "Save checkpoints in DIR. The latest is DIR/last.pt, or the folder DIR/last for a sharded run"},
      folder_);
  arguments.option(
      {"--resume", "IN", "Resume from this checkpoint, which may be in any format but must fit the config"},
      resume_);
  arguments.choice<std::optional<bool>, bool>(
      "--hyperparameters", config_wins_, {{"config", true}, {"saved", false}},
      "With --resume, take the learning rate and the other hyperparameters from the config or from the "
      "checkpoint, if the two differ");
  arguments.count(
      {"--global-batch", "N", "Use a batch of N samples over all replicas, instead of the config's"},
      global_batch_, INT32_MAX);
  arguments.count({"--steps", "N", "Stop and save after N more optimizer steps"}, steps_, INT64_MAX);
  arguments.flag("--checkpoint-activations", checkpoints_activations_,
                 "With fsdp, save memory by recomputing each layer in the backward pass");
  arguments.flag("--save-unwrapped", save_unwrapped_, "Save keys without 'module.'");
  arguments.choice<bool>("--layout", classy_layout_, {{"torch", false}, {"classy", true}},
                         "Choose 'classy' to write ClassyVision's checkpoint files as well");
  arguments.flag("-f,--force", overwrite_, "Replace the checkpoint of another run in DIR");
  arguments.flag("--print-config", print_config_, "Print the built-in config, and do nothing else");
  declare_opening(arguments, opening_);
}

Help VerifyCommand::help() const {
  return {"verify",
          "Test that training resumes exactly from a checkpoint, by running real DDP steps",
          {"ckpt verify", "ckpt verify full.pt --config config.json",
           "ckpt verify run/step-900 --config config.json --against full.pt"}};
}

void VerifyCommand::declare(Arguments& arguments) {
  constexpr std::int64_t kMostRanks = 1024;
  arguments.optional("CHECKPOINT", path_,
                     "The checkpoint to load strictly, evaluate and train for a few steps. Without one, ckpt "
                     "tests its own conversions on built-in runs");
  arguments.option(
      {"--config", "FILE", "Build the model from this training config, instead of the built-in one"},
      config_path_);
  arguments.option({"--against", "OTHER",
                    "Also resume from OTHER, and require that both runs give the same losses and weights"},
                   other_);
  arguments.count({"--nproc", "N", "Take the steps on N ranks. The default is 2"}, ranks_, kMostRanks);
  arguments.count({"--global-batch", "N", "Use a batch of N samples over all ranks, instead of the config's"},
                  global_batch_, INT32_MAX);
  arguments.count({"--steps", "N", "Take N steps. The default is 5"}, steps_, INT64_MAX);
  declare_opening(arguments, opening_);
}

}  // namespace ckpt::cli
