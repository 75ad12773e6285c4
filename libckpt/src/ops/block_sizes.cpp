#include "ops/block_sizes.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace ckpt {
namespace {

/// How many codes and scales a weight has along one dimension.
struct Extent {
  std::int64_t codes = 1;
  std::int64_t scales = 1;

  [[nodiscard]] bool has_blocks() const { return scales > 1 && scales < codes; }
  [[nodiscard]] bool fits(std::int64_t block) const {
    return !has_blocks() || divide_up(codes, block) == scales;
  }
};

/// The block sizes that fit all extents so far.
struct SizeRange {
  void add(const Extent& extent) {
    if (!extent.has_blocks()) return;
    smallest = std::max(smallest, divide_up(extent.codes, extent.scales));
    largest = std::min(largest, divide_up(extent.codes, extent.scales - 1) - 1);
    if (extent.codes % extent.scales == 0) divisor = std::max(divisor, extent.codes / extent.scales);
  }

  /// A size that divides a weight evenly is taken, unless a power of two would fit as well.
  [[nodiscard]] bool is_settled() const {
    return smallest == largest ||
           (smallest < largest && divisor == smallest &&
            std::cmp_less_equal(std::bit_floor(static_cast<std::uint64_t>(largest)), smallest));
  }

  std::int64_t smallest = 1;
  std::int64_t largest = INT64_MAX;
  std::int64_t divisor = 0;
};

/// Those of the rows and of the columns.
std::array<Extent, 2> matrix_extents(const ScaledCodes& scaled) {
  std::array<Extent, 2> extents;
  const std::size_t rank = scaled.codes.shape().size();
  for (std::size_t back = 1; back <= std::min<std::size_t>(rank, 2); ++back)
    extents.at(2 - back) = {scaled.codes.shape()[rank - back], scaled.scales.shape()[rank - back]};
  return extents;
}

std::string shapes_text(const QuantizedWeight& weight, const ScaledCodes& scaled) {
  return fmt::format("tensor \"{}\" has the shape {} and scales of the shape {}", weight.key,
                     shape_text(scaled.codes.shape()), shape_text(scaled.scales.shape()));
}

BlockSize size_for(const QuantizedWeight& weight, const ScaledCodes& scaled,
                   std::span<const BlockSize> stated, const std::array<SizeRange, 2>& of_model) {
  const std::array<Extent, 2> extents = matrix_extents(scaled);
  if (weight.scheme.starts_with("MX")) return {1, kMxBlock};
  if (std::ranges::none_of(extents, &Extent::has_blocks)) return {1, 1};
  for (const BlockSize& size : stated) {
    if (extents[0].fits(size.rows) && extents[1].fits(size.columns)) return size;
  }
  if (!stated.empty())
    bad_request("{}, which does not fit blocks of {}x{}", shapes_text(weight, scaled), stated.front().rows,
                stated.front().columns);

  const auto infer = [&](std::size_t dim) -> std::int64_t {
    SizeRange own;
    own.add(extents.at(dim));
    // A model whose layers fit no common size has several.
    const SizeRange& range = of_model.at(dim).smallest <= of_model.at(dim).largest ? of_model.at(dim) : own;
    if (extents.at(dim).has_blocks() && !range.is_settled())
      ambiguous({{Action::give_block_size, "with the weight_block_size of the model's config"}},
                "{}, which does not show the size of the blocks, and no config.json gives it",
                shapes_text(weight, scaled));
    return range.smallest;
  };
  return {infer(0), infer(1)};
}

Shape block_shape(const QuantizedWeight& weight, const ScaledCodes& scaled, BlockSize size) {
  const Shape& codes = scaled.codes.shape();
  const Shape& scales = scaled.scales.shape();
  Shape block;
  for (std::size_t dim = 0; dim < codes.size(); ++dim) {
    const std::int64_t of_matrix = dim + 1 == codes.size()   ? size.columns
                                   : dim + 2 == codes.size() ? size.rows
                                                             : 1;
    block.push_back(scales[dim] == codes[dim] ? 1
                    : scales[dim] == 1        ? std::max<std::int64_t>(codes[dim], 1)
                                              : of_matrix);
    if (codes[dim] > 0 && divide_up(codes[dim], block.back()) != scales[dim])
      unsupported("{}, which fit no blocks of it", shapes_text(weight, scaled));
  }
  return block;
}

}  // namespace

std::vector<Shape> block_shapes(std::span<const QuantizedWeight> weights, std::span<const BlockSize> stated) {
  std::array<SizeRange, 2> of_model;
  for (const QuantizedWeight& weight : weights) {
    if (!weight.scaled || weight.scheme.starts_with("MX")) continue;
    const auto [rows, columns] = matrix_extents(*weight.scaled);
    of_model[0].add(rows);
    of_model[1].add(columns);
  }
  std::vector<Shape> blocks;
  for (const QuantizedWeight& weight : weights)
    blocks.push_back(weight.scaled ? block_shape(weight, *weight.scaled,
                                                 size_for(weight, *weight.scaled, stated, of_model))
                                   : Shape());
  return blocks;
}

}  // namespace ckpt
