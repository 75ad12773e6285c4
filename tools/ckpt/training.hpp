// The arguments of `train`, `verify` and `update-bn`. Both programs know them; only `ckpt-train` can run
// them.
#pragma once

#include <array>

#include "command.hpp"
#include "input.hpp"
#include "output.hpp"

namespace ckpt::cli {

/// In the order of the trainer's Strategy.
constexpr auto kStrategyNames = std::to_array<std::string_view>({"single", "dp", "ddp", "zero", "fsdp"});

class TrainCommand : public Command {
 public:
  [[nodiscard]] Help help() const final;
  void declare(Arguments& arguments) final;

 protected:
  std::string config_path_;
  std::optional<std::string> model_path_;
  std::optional<std::size_t> strategy_;  ///< Its position in kStrategyNames.
  std::optional<std::int64_t> replicas_;
  std::optional<std::string> folder_;
  std::optional<std::string> resume_;
  /// Whether the config's hyperparameters win over those of the checkpoint; nullopt if they must agree.
  std::optional<bool> config_wins_;
  bool overwrite_ = false;
  bool print_config_ = false;
  std::optional<std::int64_t> global_batch_;
  std::optional<std::int64_t> steps_;
  bool checkpoints_activations_ = false;
  bool save_unwrapped_ = false;
  bool classy_layout_ = false;
  commands::Opening opening_;
};

class VerifyCommand : public Command {
 public:
  [[nodiscard]] Help help() const final;
  void declare(Arguments& arguments) final;

 protected:
  std::string path_;
  std::string config_path_;
  std::optional<std::string> model_path_;
  std::optional<std::string> data_;
  std::optional<std::string> other_;
  std::optional<std::int64_t> ranks_;
  std::optional<std::int64_t> steps_;
  std::optional<std::int64_t> global_batch_;
  commands::Opening opening_;
};

class UpdateBnCommand : public Command {
 public:
  [[nodiscard]] Help help() const final;
  void declare(Arguments& arguments) final;

 protected:
  Location input_;
  std::optional<std::string> model_path_;
  std::optional<std::string> data_;
  std::optional<std::int64_t> batch_size_;
  bool averaged_ = false;
  OutputArguments output_;
  commands::Opening opening_;
};

}  // namespace ckpt::cli
