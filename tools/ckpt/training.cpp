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
  arguments.optional("CONFIG", config_path_, "A ClassyVision task config; there is a built-in one");
  std::vector<std::pair<std::string, std::size_t>> strategies;
  for (const std::string_view name : kStrategyNames) strategies.emplace_back(name, strategies.size());
  arguments.choice(
      "--strategy", strategy_, strategies,
      "Default: zero for a config with that optimizer, ddp for several processes, and else single");
  arguments.count({"--nproc", "N", "How many ranks or replicas (default: 2, and 1 for single)"}, replicas_,
                  kMostReplicas);
  arguments.option(
      {"--out", "DIR",
       "Where checkpoints go; the last one is DIR/last.pt, or the folder DIR/last of a sharded run"},
      folder_);
  arguments.option({"--resume", "IN", "Go on from any checkpoint that the config fits"}, resume_);
  arguments.choice<std::optional<bool>, bool>(
      "--hyperparameters", config_wins_, {{"config", true}, {"saved", false}},
      "With --resume: whose learning rate and the like to use, if the two differ");
  arguments.count({"--global-batch", "N", "The batch over all replicas, instead of the config's"},
                  global_batch_, INT32_MAX);
  arguments.count({"--steps", "N", "Stop and save after N more optimizer steps"}, steps_, INT64_MAX);
  arguments.flag("--checkpoint-activations", checkpoints_activations_,
                 "Under fsdp, run each layer again for the backward pass");
  arguments.flag("--save-unwrapped", save_unwrapped_, "Save keys without 'module.'");
  arguments.choice<bool>("--layout", classy_layout_, {{"torch", false}, {"classy", true}},
                         "'classy' also writes ClassyVision's checkpoint files");
  arguments.flag("-f,--force", overwrite_, "Replace the checkpoint of another run in DIR");
  arguments.flag("--print-config", print_config_, "Print the built-in config, and do nothing else");
  input_.declare(arguments);
}

Help VerifyCommand::help() const {
  return {"verify",
          "Prove that training resumes exactly from converted checkpoints",
          {"ckpt verify", "ckpt verify full.pt --config config.json",
           "ckpt verify run/step-900 --config config.json --against full.pt"}};
}

void VerifyCommand::declare(Arguments& arguments) {
  constexpr std::int64_t kMostRanks = 1024;
  arguments.optional("CHECKPOINT", path_,
                     "Load this strictly, evaluate it and take a few DDP steps; without it, ckpt proves "
                     "its own operations");
  arguments.option({"--config", "FILE", "The config that the checkpoint fits (default: the built-in one)"},
                   config_path_);
  arguments.option({"--against", "OTHER", "Require the same trajectory from this checkpoint"}, other_);
  arguments.count({"--nproc", "N", "How many ranks take the steps (default: 2)"}, ranks_, kMostRanks);
  arguments.count({"--global-batch", "N", "The batch over all ranks, instead of the config's"}, global_batch_,
                  INT32_MAX);
  arguments.count({"--steps", "N", "How many steps (default: 5)"}, steps_, INT64_MAX);
  input_.declare(arguments);
}

}  // namespace ckpt::cli
