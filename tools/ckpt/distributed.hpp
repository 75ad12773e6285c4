// `--distributed`. Meeting the other workers needs LibTorch, so `ckpt-train` has these commands too.
#pragma once

#include <functional>
#include <optional>

#include "ckpt/team.hpp"

#include "command.hpp"
#include "input.hpp"

namespace ckpt::cli {

/// Meets the workers that torchrun started, and sets Team::job to the command line.
using JoinTeam = std::function<Team()>;

CommandPtr consolidate_command(JoinTeam join);
CommandPtr reshard_command(JoinTeam join);

class Distribution {
 public:
  explicit Distribution(JoinTeam join) : join_(std::move(join)) {}

  void declare(Arguments& arguments);
  [[nodiscard]] bool is_wanted() const { return is_wanted_; }
  /// nullopt without the flag. All workers but the first then report only their errors.
  [[nodiscard]] std::optional<Team> join(const Input& input, Console& console) const;

 private:
  JoinTeam join_;
  bool is_wanted_ = false;
};

}  // namespace ckpt::cli
