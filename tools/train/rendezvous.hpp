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
  /// True if all ranks are on this machine. They then listen only on loopback.
  bool is_local = false;
  /// The socket on which the store listens, if the job is local.
  std::optional<int> listener;
  /// Keeps a restarted job from reading the store's keys from the previous attempt.
  std::string attempt;
};

/// Connects only to the job's store, for work that exchanges no tensors between ranks.
[[nodiscard]] ckpt::Team join_team(const Rendezvous& rendezvous);

}  // namespace trainer
