#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "ckpt/save.hpp"

#include "commands/input.hpp"

namespace ckpt::commands {

/// Meets the other workers of a distributed run. It is empty for a command that runs alone.
using JoinTeam = std::function<Team()>;

/// Calls `join`, if there is one, and makes the parameter list a part of the team's job.
[[nodiscard]] std::optional<Team> team_for(const JoinTeam& join, const Opener& opener);

struct Written {
  std::string name;
  Saved saved;
  bool dry_run = false;

  [[nodiscard]] Json json() const;
};

/// Where and how a command writes its one checkpoint.
struct Output {
  /// Without one, the input is replaced in place.
  std::optional<Location> location;
  std::optional<std::uint64_t> max_shard_size;
  /// `max_shard_size` and `run` are set by write().
  SaveOptions options;

  /// Throws for options that do not fit the format. Call it before any long work.
  void validate() const;

  [[nodiscard]] bool is_folder() const;
  /// What the format can hold of an input.
  [[nodiscard]] Need need() const;

  /// Saves, and adds the notes of the checkpoint and of the writer to `result`.
  [[nodiscard]] Written write(const Checkpoint& checkpoint, const Context& context, Result& result) const;
};

}  // namespace ckpt::commands
