#pragma once

#include <functional>
#include <optional>

#include "run.hpp"

namespace trainer {

/// Returns a listening socket. If `port` is 0, the system picks a port, which is stored in `port`.
[[nodiscard]] int listen_on_loopback(std::uint16_t& port);

/// Reads this process's rank and peers from torchrun's variables. Returns nullopt outside torchrun.
[[nodiscard]] std::optional<Rendezvous> rendezvous_from_environment();

/// Joins the workers that torchrun started. Throws outside torchrun.
[[nodiscard]] ckpt::Team join_torchrun();

/// Forks `ranks` processes that connect over loopback, and returns what `work` returned on rank 0. If a rank
/// fails or a signal arrives, it stops all ranks and throws the original error.
///
/// This process must not have run any LibTorch operation, because LibTorch's thread pools do not survive
/// a fork.
Json launch(int ranks, const std::function<Json(const Rendezvous&)>& work);

/// Runs `work`, and turns LibTorch's long exceptions into an Error of one line.
void with_short_errors(const std::function<void()>& work);

}  // namespace trainer
