#include "stream/lookahead.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "io/latency.hpp"

namespace ckpt {

Lookahead::Lookahead(std::size_t jobs, std::function<std::uint64_t(std::size_t)> announce)
    : jobs_(has_met_latency() ? jobs : 0), announce_(std::move(announce)) {}

void Lookahead::reach(std::size_t job) {
  constexpr std::uint64_t kWindow = 144 * kMiB;
  // Announcing in batches lets neighbouring ranges become one request.
  constexpr std::uint64_t kBatch = 32 * kMiB;
  constexpr std::uint64_t kSmallestJob = 16 * kKiB;
  if (jobs_ == 0) return;
  const std::scoped_lock lock(mutex_);
  for (; !waiting_.empty() && announced_ - waiting_.size() < job; waiting_.pop_front())
    ahead_ -= waiting_.front();
  if (ahead_ + kBatch > kWindow) return;
  while (announced_ < jobs_ && ahead_ < kWindow) {
    ahead_ += waiting_.emplace_back(std::max(announce_(announced_), kSmallestJob));
    ++announced_;
  }
}

}  // namespace ckpt
