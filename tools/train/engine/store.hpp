#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "ckpt/team.hpp"

#include "rendezvous.hpp"

namespace trainer {

using StorePtr = c10::intrusive_ptr<c10d::Store>;

/// The job's key-value store, which rank 0 or torchrun serves. Null with one rank.
[[nodiscard]] StorePtr connect_store(const Rendezvous& rendezvous);

/// A team whose messages go through the store. It waits without a time limit, until a signal comes.
[[nodiscard]] ckpt::Team team_on(StorePtr store, const Rendezvous& rendezvous);

}  // namespace trainer
