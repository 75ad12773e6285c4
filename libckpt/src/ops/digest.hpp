#pragma once

#include <span>
#include <vector>

#include "ckpt/digest.hpp"  // IWYU pragma: export

#include "codecs/sha256.hpp"
#include "stream/tiles.hpp"

namespace ckpt {

/// Computes one weights digest from tiles that the caller reads, so that other work can share the pass.
class WeightsHasher {
 public:
  using Leaves = std::vector<Sha256::Digest>;

  /// Throws as digest_weights() does for weights that have no digest.
  explicit WeightsHasher(const Part& part);

  /// The tensors to read. Tied ones are listed once.
  [[nodiscard]] std::span<const NamedTensor> tensors() const { return distinct_; }

  /// Hashes one tile. This is the slow part, and any thread may call it for any tile.
  [[nodiscard]] static Leaves leaves_of(std::span<const std::byte> tile);
  /// Must be called tensor by tensor, and with each tensor's tiles in order.
  void add(const Tile& tile, const Leaves& leaves);

  [[nodiscard]] WeightsDigest finish() const;

 private:
  [[nodiscard]] Sha256 started(std::size_t tensor) const;

  Part part_;
  std::vector<NamedTensor> entries_;
  std::vector<std::size_t> positions_;  // of each entry in distinct_
  std::vector<NamedTensor> distinct_;
  std::vector<Sha256::Digest> digests_;
  Sha256 current_;
};

}  // namespace ckpt
