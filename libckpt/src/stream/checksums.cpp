#include "stream/checksums.hpp"

#include "base/fail.hpp"
#include "base/identity_map.hpp"
#include "stream/tiles.hpp"
#include "tensor/source.hpp"

namespace ckpt {

std::vector<StorageUse> checksummed_storages(std::span<const NamedTensor> tensors) {
  std::vector<StorageUse> uses;
  IdentityMap seen;
  std::vector<const Storage*> storages;
  for (const auto& [name, tensor] : tensors) {
    storages.clear();
    in_tensor(name, [&] { tensor.source().list_storages(storages); });
    for (const Storage* storage : storages) {
      if (storage->has_checksum() && seen.insert(storage)) uses.push_back({storage, name});
    }
  }
  return uses;
}

void verify_checksums(Executor& executor, std::span<const StorageUse> uses) {
  struct Gap {
    StorageUse use;
    std::uint64_t offset;
  };
  std::vector<Gap> gaps;
  Tiling blocks;
  for (const StorageUse& use : uses) {
    for (const Storage::Range range : use.storage->unchecked()) {
      gaps.push_back({use, range.offset});
      blocks.add(static_cast<std::int64_t>(range.size), kBlockSize);
      executor.expect(range.size);
    }
  }
  Lookahead lookahead(blocks.size(), [&](std::size_t index) {
    const Tile block = blocks[index];
    const Gap& gap = gaps[block.tensor];
    const auto size = static_cast<std::uint64_t>(block.count);
    gap.use.storage->will_read({gap.offset + static_cast<std::uint64_t>(block.first), size});
    return size;
  });
  executor.run(blocks.size(), [&](std::size_t index, Workspace& workspace) {
    lookahead.reach(index);
    const Tile block = blocks[index];
    const Gap& gap = gaps[block.tensor];
    const auto bytes = workspace.first.take(static_cast<std::size_t>(block.count));
    in_tensor(gap.use.tensor,
              [&] { gap.use.storage->read(gap.offset + static_cast<std::uint64_t>(block.first), bytes); });
    executor.advance(bytes.size());
  });
  for (const StorageUse& use : uses) in_tensor(use.tensor, [&] { use.storage->verify(); });
}

void verify_checksums(Executor& executor, std::span<const NamedTensor> tensors) {
  verify_checksums(executor, checksummed_storages(tensors));
}

}  // namespace ckpt
