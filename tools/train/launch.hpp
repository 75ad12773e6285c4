#pragma once

#include <functional>
#include <optional>

#include "run.hpp"

namespace trainer {

/// Returns the socket. If `port` is 0, the system picks one, which is stored there.
[[nodiscard]] int listen_on_loopback(std::uint16_t& port);

/// This process's place in a job that torchrun started; nullopt if it is in none.
[[nodiscard]] std::optional<Rendezvous> rendezvous_from_environment();

/// The workers of that job. Throws if there is none.
[[nodiscard]] ckpt::Team join_torchrun();

/// Forks `ranks` processes that meet on loopback, and returns what `work` returned on rank 0.
/// If one fails or a signal comes, all are stopped and the first cause is thrown.
///
/// This process must not have run any LibTorch operation, since its thread pools do not survive a fork.
Json launch(int ranks, const std::function<Json(const Rendezvous&)>& work);

/// Runs `work`, and turns LibTorch's long exceptions into an Error of one line.
void with_short_errors(const std::function<void()>& work);

}  // namespace trainer
