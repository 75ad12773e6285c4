#include "stream/read_into.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "stream/tiles.hpp"
#include "tensor/oversized.hpp"

namespace ckpt {

void read_into(Executor& executor, std::span<const NamedTensor> tensors,
               std::span<std::byte* const> addresses) {
  // A job spans several huge pages, because two threads that touch a fresh one at once both clear it.
  constexpr std::size_t kJobSize = 8 * kMiB;
  Tiling jobs;
  for (const NamedTensor& named : tensors) {
    in_tensor(named.name, [&] { require_not_oversized(named.tensor); });
    jobs.add(named.tensor.numel(), static_cast<std::int64_t>(kJobSize / element_size(named.tensor.dtype())));
    executor.expect(named.tensor.byte_size());
  }
  Lookahead lookahead = lookahead_for(jobs, tensors);
  executor.run(jobs.size(), [&](std::size_t index, Workspace& /*workspace*/) {
    lookahead.reach(index);
    const Tile job = jobs[index];
    const NamedTensor& named = tensors[job.tensor];
    const std::size_t width = element_size(named.tensor.dtype());
    const std::size_t tile = tile_size(named.tensor);
    const std::size_t end = static_cast<std::size_t>(job.first + job.count) * width;
    // Each tile's CRC is taken while it is still in the cache.
    for (std::size_t offset = static_cast<std::size_t>(job.first) * width; offset < end; offset += tile) {
      const std::span out(addresses[job.tensor] + offset, std::min(tile, end - offset));
      in_tensor(named.name, [&] { named.tensor.read(static_cast<std::int64_t>(offset / width), out); });
      executor.advance(out.size());
    }
  });
}

}  // namespace ckpt
