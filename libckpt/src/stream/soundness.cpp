#include "stream/soundness.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "tensor/oversized.hpp"
#include "tensor/source.hpp"

namespace ckpt {

std::vector<std::string> find_damage(
    std::span<const NamedTensor> tensors, const std::string& input_name, const RunOptions& run,
    const std::function<void(const Tile&, std::span<const std::byte>)>& look) {
  Executor executor(run);
  Tiling tiling;
  std::vector<Tensor> to_read;
  for (const NamedTensor& named : tensors) {
    tiling.add(to_read.emplace_back(distinct_elements(named.tensor)));
    executor.expect(to_read.back().byte_size());
  }
  std::vector<std::string> damage(tensors.size());
  Lookahead lookahead(tiling.size(), [&](std::size_t index) {
    return announce_tile(to_read[tiling[index].tensor], tiling[index]);
  });
  executor.run_and_fold(
      tiling.size(),
      [&](std::size_t index, Workspace& workspace) {
        lookahead.reach(index);
        const Tile tile = tiling[index];
        const Tensor& tensor = to_read[tile.tensor];
        const auto bytes =
            workspace.first.take(static_cast<std::size_t>(tile.count) * element_size(tensor.dtype()));
        std::string found = damage_in([&] { tensor.read(tile.first, bytes); }, input_name);
        if (found.empty() && look) look(tile, bytes);
        executor.advance(bytes.size());
        return found;
      },
      [&](std::size_t index, const std::string& found) {
        if (std::string& first = damage[tiling[index].tensor]; first.empty()) first = found;
      });
  executor.run(tensors.size(), [&](std::size_t index, Workspace& /*workspace*/) {
    if (damage[index].empty()) damage[index] = damage_in([&] { tensors[index].tensor.verify(); }, input_name);
  });
  return damage;
}

bool is_covered_by_checksums(const Tensor& tensor) {
  std::vector<const Storage*> storages;
  tensor.source().list_storages(storages);
  return tensor.numel() == 0 || std::ranges::all_of(storages, &Storage::has_checksum);
}

}  // namespace ckpt
