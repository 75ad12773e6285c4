#include "stream/tiles.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "tensor/source.hpp"

namespace ckpt {

std::size_t tile_size(const Tensor& tensor) {
  // A tile of a transposed matrix costs one read for each of its boxes, however many rows it has.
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

std::uint64_t announce_tile(const Tensor& tensor, const Tile& tile) {
  tensor.source().will_read(tile.first, tile.count);
  return static_cast<std::uint64_t>(tile.count) * element_size(tensor.dtype());
}

void announce_places(std::span<const NamedTensor> tensors) {
  for (const NamedTensor& named : tensors)
    named.tensor.source().will_read(0, std::min<std::int64_t>(named.tensor.numel(), 1));
}

Lookahead lookahead_for(const Tiling& tiling, std::span<const NamedTensor> tensors) {
  return {tiling.size(), [&tiling, tensors](std::size_t index) {
            const Tile tile = tiling[index];
            return announce_tile(tensors[tile.tensor].tensor, tile);
          }};
}

std::span<std::byte> read_tile(const NamedTensor& tensor, const Tile& tile, Buffer& buffer) {
  const auto bytes = buffer.take(static_cast<std::size_t>(tile.count) * element_size(tensor.tensor.dtype()));
  in_tensor(tensor.name, [&] { tensor.tensor.read(tile.first, bytes); });
  return bytes;
}

}  // namespace ckpt
