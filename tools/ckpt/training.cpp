#include "training.hpp"

namespace ckpt::cli {

Help TrainCommand::help() const {
  return {"train",
          "Train a built-in model or your own, alone or with DataParallel, DDP, ZeRO or FSDP",
          {"ckpt train --strategy ddp --nproc 2 --out run",
           "ckpt train config.json --resume run/last.pt --out run",
           "ckpt train config.json --model resnet50.pt2 --strategy fsdp --nproc 4 --out run",
           "torchrun --no-python --nproc-per-node 2 ckpt train config.json --out run"}};
}

void TrainCommand::declare(Arguments& arguments) {
  constexpr std::int64_t kMostReplicas = 1024;
  arguments.optional("CONFIG", config_path_,
                     "A training config in ClassyVision's format. Without one, a built-in config is used");
  arguments.option(
      {"--model", "FILE", "Train the model in this .pt2 archive of torch.export, instead of the config's"},
      model_path_);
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
           "ckpt verify full.pt --model resnet50.pt2 --against run/step-900",
           "ckpt verify release.pth --model resnet50.pt2 --data val.pt"}};
}

void VerifyCommand::declare(Arguments& arguments) {
  constexpr std::int64_t kMostRanks = 1024;
  arguments.optional("CHECKPOINT", path_,
                     "The checkpoint to load strictly, evaluate and train for a few steps. Without one, ckpt "
                     "tests its own conversions, on a built-in model or on that of --model");
  arguments.option(
      {"--config", "FILE", "Build the model from this training config, instead of the built-in one"},
      config_path_);
  arguments.option(
      {"--model", "FILE", "Use the model in this .pt2 archive of torch.export. No config is needed then"},
      model_path_);
  arguments.option({"--data", "FILE",
                    "Evaluate on the inputs and targets in this file, and print the loss, top-1 and top-5"},
                   data_);
  arguments.option({"--against", "OTHER",
                    "Also resume from OTHER, and require that both runs give the same losses and weights"},
                   other_);
  arguments.count({"--nproc", "N", "Take the steps on N ranks. The default is 2"}, ranks_, kMostRanks);
  arguments.count({"--global-batch", "N", "Use a batch of N samples over all ranks, instead of the config's"},
                  global_batch_, INT32_MAX);
  arguments.count({"--steps", "N", "Take N steps. The default is 5"}, steps_, INT64_MAX);
  declare_opening(arguments, opening_);
}

Help UpdateBnCommand::help() const {
  return {"update-bn",
          "Recompute the batch norm statistics of a checkpoint, as averaged weights need",
          {"ckpt update-bn average.pth final.pth --model resnet50.pt2 --data images.pt",
           "ckpt update-bn last.pt out.pt --model resnet50.pt2 --data images.pt --ema"}};
}

void UpdateBnCommand::declare(Arguments& arguments) {
  arguments.required("IN", input_, kInputHelp);
  arguments.option({"--model", "FILE",
                    "Run the model in this .pt2 archive, exported in train mode. This option is required"},
                   model_path_);
  arguments.option(
      {"--data", "FILE", "Take the statistics over the inputs in this file. This option is required"}, data_);
  arguments.count(
      {"--batch-size", "N", "Use batches of N samples. The default is the size of the model's example batch"},
      batch_size_, INT32_MAX);
  arguments.flag("--ema", averaged_, "Update the EMA (averaged) weights, instead of the model's own");
  output_.declare(arguments);
  declare_opening(arguments, opening_);
}

}  // namespace ckpt::cli
