#pragma once

// Streams tensors through the executor in tiles, so that none is ever held whole.

#include <cstdint>
#include <span>
#include <vector>

#include "ckpt/error.hpp"
#include "ckpt/tensor.hpp"

#include "exec/executor.hpp"
#include "stream/lookahead.hpp"

namespace ckpt {

/// Consecutive elements of one tensor of a list.
struct Tile {
  std::size_t tensor = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// The bytes to read at a time: kBlockSize, or a multiple of it for a scattered tensor.
[[nodiscard]] std::size_t tile_size(const Tensor& tensor);

/// Numbers the tiles of a list of tensors without storing them.
class Tiling {
 public:
  /// Appends a tensor that is to be cut into tiles of `tile_elements`.
  void add(std::int64_t numel, std::int64_t tile_elements);
  /// The same, at the tensor's own tile size.
  void add(const Tensor& tensor);

  [[nodiscard]] std::size_t size() const { return cuts_.empty() ? 0 : cuts_.back().end; }
  [[nodiscard]] Tile operator[](std::size_t index) const;

 private:
  struct Cut {
    std::int64_t numel;
    std::int64_t tile_elements;
    std::size_t end;  // the number of tiles up to and including this tensor's
  };
  std::vector<Cut> cuts_;
};

/// Announces a tile, and returns its size in bytes.
std::uint64_t announce_tile(const Tensor& tensor, const Tile& tile);

/// Announces what it takes to learn where each tensor lies in its file, such as a zip record's header.
void announce_places(std::span<const NamedTensor> tensors);

/// For jobs that each read one tile of these tensors.
[[nodiscard]] Lookahead lookahead_for(const Tiling& tiling, std::span<const NamedTensor> tensors);

/// Reads a tile into `buffer`. An error names the tensor.
std::span<std::byte> read_tile(const NamedTensor& tensor, const Tile& tile, Buffer& buffer);

/// Reads every tile of the tensors on all threads. `measure(tile, bytes)` returns a small result, which
/// `fold(tile, result)` receives in order. The caller still has to verify the tensors.
template <typename Measure, typename Fold>
void scan(Executor& executor, std::span<const NamedTensor> tensors, const Measure& measure,
          const Fold& fold) {
  Tiling tiling;
  for (const NamedTensor& named : tensors) {
    tiling.add(named.tensor);
    executor.expect(named.tensor.byte_size());
  }
  Lookahead lookahead = lookahead_for(tiling, tensors);
  executor.run_and_fold(
      tiling.size(),
      [&](std::size_t index, Workspace& workspace) {
        lookahead.reach(index);
        const Tile tile = tiling[index];
        const std::span<const std::byte> bytes = read_tile(tensors[tile.tensor], tile, workspace.first);
        executor.advance(bytes.size());
        return measure(tile, bytes);
      },
      [&](std::size_t index, const auto& result) { fold(tiling[index], result); });
}

}  // namespace ckpt
