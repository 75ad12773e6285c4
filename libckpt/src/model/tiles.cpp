#include "model/tiles.hpp"

#include <algorithm>
#include <unordered_set>

#include "io/fail.hpp"

namespace ckpt {

std::size_t tile_size(const Tensor& tensor) {
  // A tile of a transposed matrix costs one read per column, however many rows it has.
  return tensor.source().scattered() ? 8 * kBlockSize : kBlockSize;
}

void Tiling::add(std::int64_t numel, std::int64_t tile_elements) {
  cuts_.push_back({numel, tile_elements, size() + static_cast<std::size_t>(divide_up(numel, tile_elements))});
}

void Tiling::add(const Tensor& tensor) {
  add(tensor.numel(), static_cast<std::int64_t>(tile_size(tensor) / element_size(tensor.dtype())));
}

Tile Tiling::operator[](std::size_t index) const {
  const auto cut = std::ranges::upper_bound(cuts_, index, {}, &Cut::end);
  const std::size_t start = cut == cuts_.begin() ? 0 : std::prev(cut)->end;
  const std::int64_t first = static_cast<std::int64_t>(index - start) * cut->tile_elements;
  return {static_cast<std::size_t>(cut - cuts_.begin()), first,
          std::min(cut->tile_elements, cut->numel - first)};
}

std::span<std::byte> read_tile(const NamedTensor& tensor, const Tile& tile, Buffer& buffer) {
  const auto bytes = buffer.take(static_cast<std::size_t>(tile.count) * element_size(tensor.tensor.dtype()));
  in_tensor(tensor.name, [&] { tensor.tensor.read(tile.first, bytes); });
  return bytes;
}

void verify_checksums(Executor& executor, std::span<const NamedTensor> tensors) {
  struct Use {
    const Storage* storage;
    const std::string* name;
  };
  struct Gap {
    Use use;
    std::uint64_t offset;
  };
  std::vector<Use> uses;
  std::vector<Gap> gaps;
  Tiling blocks;
  std::unordered_set<const Storage*> seen;
  std::vector<const Storage*> storages;
  for (const auto& [name, tensor] : tensors) {
    storages.clear();
    in_tensor(name, [&] { tensor.source().list_storages(storages); });
    for (const Storage* storage : storages) {
      if (!storage->has_checksum() || !seen.insert(storage).second) continue;
      uses.push_back({storage, &name});
      for (const Storage::Range range : storage->unchecked()) {
        gaps.push_back({uses.back(), range.offset});
        blocks.add(static_cast<std::int64_t>(range.size), kBlockSize);
        executor.expect(range.size);
      }
    }
  }

  executor.run(blocks.size(), [&](std::size_t index, Workspace& workspace) {
    const Tile block = blocks[index];
    const Gap& gap = gaps[block.tensor];
    const auto bytes = workspace.first.take(static_cast<std::size_t>(block.count));
    in_tensor(*gap.use.name,
              [&] { gap.use.storage->read(gap.offset + static_cast<std::uint64_t>(block.first), bytes); });
    executor.advance(bytes.size());
  });
  for (const Use& use : uses) in_tensor(*use.name, [&] { use.storage->verify(); });
}

}  // namespace ckpt
