// DTensor and ShardedTensor, as torch.save pickles one rank's part of them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ckpt/value.hpp"

#include "tensor/pieces.hpp"

namespace ckpt {

enum class Distribution : std::uint8_t { dtensor, sharded_tensor };

/// What one rank holds of a distributed tensor.
struct LocalPart {
  Distribution distribution = Distribution::dtensor;
  DType dtype = DType::float32;
  Shape shape;             ///< The shape of the full tensor.
  std::int64_t ranks = 0;  ///< How many ranks hold it. A DTensor's mesh may omit some of the run's ranks.
  std::vector<Piece> pieces;
};

[[nodiscard]] bool is_distributed(Value value);
[[nodiscard]] LocalPart local_part(Value distributed);

/// The whole tensor. `parts` and `files` are indexed by rank; a piece that several ranks hold is taken once.
[[nodiscard]] Tensor join_parts(std::span<const LocalPart* const> parts, std::span<const std::string> files);

}  // namespace ckpt
