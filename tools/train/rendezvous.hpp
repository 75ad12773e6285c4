#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "ckpt/team.hpp"

namespace trainer {

/// How a rank finds the others.
struct Rendezvous {
  int rank = 0;
  int size = 1;
  std::string host;
  std::uint16_t port = 0;
  bool serves_store = false;
  /// A socket on loopback, if we started the ranks ourselves.
  std::optional<int> listener;
  /// Keeps a restarted job from reading the keys of the attempt before.
  std::string attempt;
};

/// Connects to the job's store, for work that needs no tensors from the others.
[[nodiscard]] ckpt::Team join_team(const Rendezvous& rendezvous);

}  // namespace trainer
