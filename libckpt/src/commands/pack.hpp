// `pack` and `unpack`.
#pragma once

#include "ckpt/pack.hpp"

#include "commands/command.hpp"

namespace ckpt::commands {

struct PackRequest {
  enum class Direction : std::uint8_t { pack, unpack };

  Direction direction = Direction::pack;
  Location input;
  Location output;
  PackOptions options;
};

struct PackResult : Result {
  Packed packed;
  bool dry_run = false;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] PackResult run(const PackRequest& request, const Context& context = {});

}  // namespace ckpt::commands
