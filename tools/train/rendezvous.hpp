#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ckpt/team.hpp"

namespace trainer {

constexpr const char* kLoopback = "127.0.0.1";

/// How a rank finds the others.
struct Rendezvous {
  int rank = 0;
  int size = 1;
  std::string host;
  std::uint16_t port = 0;
  bool serves_store = false;
  /// Whether all ranks are on this machine, so that none listens on more than loopback.
  bool is_local = false;
  /// The socket on which the store listens, if the job is local.
  std::optional<int> listener;
  /// Keeps a restarted job from reading the keys of the attempt before.
  std::string attempt;
};

/// Connects to the job's store, for work that needs no tensors from the others.
[[nodiscard]] ckpt::Team join_team(const Rendezvous& rendezvous);

}  // namespace trainer
