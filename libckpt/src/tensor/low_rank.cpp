#include "tensor/low_rank.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "base/aligned_floats.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/vectorised.hpp"
#include "io/lazy.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

/// The kernel keeps a tile of this many rows and columns in registers.
constexpr std::size_t kTileRows = 4;
constexpr std::size_t kTileColumns = 32;

std::vector<float> floats_of(const Tensor& tensor) {
  std::vector<float> values(static_cast<std::size_t>(tensor.numel()));
  decode(tensor.dtype(), bytes_of(tensor.read_all()), values);
  return values;
}

/// Adds `scale * left @ right` to kTileRows rows of `sums`, which are `width` apart.
CKPT_VECTORISED void add_product(const float* left, const float* right, std::size_t rank, float scale,
                                 float* __restrict sums, std::size_t width) {
  for (std::size_t first = 0; first < width; first += kTileColumns) {
    std::array<std::array<float, kTileColumns>, kTileRows> tile{};
    for (std::size_t k = 0; k < rank; ++k, right += kTileColumns) {
#pragma GCC unroll 4
      for (std::size_t row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 32
        for (std::size_t column = 0; column < kTileColumns; ++column)
          tile[row][column] += left[(row * rank) + k] * right[column];
      }
    }
#pragma GCC unroll 4
    for (std::size_t row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 32
      for (std::size_t column = 0; column < kTileColumns; ++column)
        sums[(row * width) + first + column] += tile[row][column] * scale;
    }
  }
}

}  // namespace

class LowRankFactors {
 public:
  /// One update as `left @ right`, padded with zeros to whole tiles.
  struct PackedProduct {
    std::size_t rank = 0;
    std::vector<float> left;  // [row][k]
    AlignedFloats right;      // [tile of columns][k][column in the tile]
  };
  using Products = std::shared_ptr<const std::vector<PackedProduct>>;

  LowRankFactors(Tensor a, Tensor b, std::int64_t experts, bool is_transposed)
      : a_(std::move(a)),
        b_(std::move(b)),
        experts_(static_cast<std::size_t>(experts)),
        is_transposed_(is_transposed) {}

  [[nodiscard]] bool is_transposed() const { return is_transposed_; }

  /// Each thread keeps the last few alive, since the weights of one layer's experts take turns.
  [[nodiscard]] Products products() const {
    thread_local std::array<Products, 3> recent;
    const std::scoped_lock lock(mutex_);
    Products held = packed_.lock();
    if (!held) packed_ = held = pack();
    if (std::ranges::count(recent, held) == 0) {
      std::ranges::rotate(recent, recent.begin() + 1);
      recent.back() = held;
    }
    return held;
  }

 private:
  [[nodiscard]] Products pack() const {
    const std::vector<float> a = floats_of(a_);
    const std::vector<float> b = floats_of(b_);
    const std::size_t rank = static_cast<std::size_t>(a_.shape().front()) / experts_;
    const std::size_t inputs = a.size() / (rank * experts_);
    const std::size_t outputs = b.size() / (rank * experts_);
    const std::size_t rows = is_transposed_ ? inputs : outputs;
    const std::size_t columns = is_transposed_ ? outputs : inputs;

    auto products = std::make_shared<std::vector<PackedProduct>>();
    for (std::size_t expert = 0; expert < experts_; ++expert) {
      const auto of_a = [&](std::size_t input, std::size_t k) {
        return a[(((expert * rank) + k) * inputs) + input];
      };
      const auto of_b = [&](std::size_t output, std::size_t k) {
        return b[(((output * rank) + k) * experts_) + expert];
      };
      PackedProduct& product = products->emplace_back(
          PackedProduct{rank, std::vector<float>((rows + kTileRows) * rank),
                        AlignedFloats(divide_up(columns, kTileColumns) * kTileColumns * rank)});
      const std::span<float> right = product.right.values();
      for (std::size_t k = 0; k < rank; ++k) {
        for (std::size_t row = 0; row < rows; ++row)
          product.left[(row * rank) + k] = is_transposed_ ? of_a(row, k) : of_b(row, k);
        for (std::size_t column = 0; column < columns; ++column)
          right[(((column / kTileColumns * rank) + k) * kTileColumns) + (column % kTileColumns)] =
              is_transposed_ ? of_b(column, k) : of_a(column, k);
      }
    }
    return products;
  }

  Tensor a_;
  Tensor b_;
  std::size_t experts_;
  bool is_transposed_;
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const std::vector<PackedProduct>> packed_;
};

namespace {

class UpdatedWeight final : public Tensor::Source {
 public:
  UpdatedWeight(Tensor weight, LowRankUpdate update, DType dtype)
      : Source(dtype, weight.shape()),
        weight_(std::move(weight)),
        update_(std::move(update)),
        columns_(static_cast<std::size_t>(numel() / shape().front())),
        width_(divide_up(columns_, kTileColumns) * kTileColumns) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const std::size_t size = element_size(dtype());
    const auto begin = static_cast<std::size_t>(first);
    const std::size_t end = begin + (out.size() / size);
    for_each_sum(begin / columns_, divide_up(end, columns_), [&](std::size_t row, std::span<float> sum) {
      if (update_.magnitudes) normalize(row, sum);
      const std::size_t from = std::max(begin, row * columns_);
      const std::size_t count = std::min(end, (row + 1) * columns_) - from;
      if (round_results(sum.subspan(from % columns_, count), dtype(),
                        out.subspan((from - begin) * size, count * size)) > 0)
        bad_request("a merged weight is too large for {}; choose a dtype with a wider range",
                    dtype_name(dtype()));
    });
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    weight_.source().will_read(first, count);
  }
  void list_storages(std::vector<const Storage*>& out) const override { weight_.source().list_storages(out); }

 private:
  /// Hands `take` each of these rows of the weight plus its update.
  template <typename Take>
  void for_each_sum(std::size_t begin, std::size_t end, const Take& take) const {
    const LowRankFactors::Products products = update_.factors->products();
    const LowRankFactors::PackedProduct& product = (*products)[static_cast<std::size_t>(update_.expert)];
    const std::size_t row_bytes = columns_ * element_size(weight_.dtype());
    // A few rows at a time stay in the cache from their read to their rounding.
    const std::size_t band = kTileRows * std::max<std::size_t>(128 * kKiB / (kTileRows * row_bytes), 1);
    Buffer buffer;
    const AlignedFloats sums(kTileRows * width_);
    std::span<std::byte> stored;
    for (std::size_t first = begin; first < end; first += kTileRows) {
      if (stored.empty()) {
        stored = buffer.take(std::min(band, end - first) * row_bytes);
        weight_.read(static_cast<std::int64_t>(first * columns_), stored);
      }
      const std::size_t rows = std::min(kTileRows, end - first);
      const auto sum_of_row = [&](std::size_t row) { return sums.values().subspan(row * width_, columns_); };
      for (std::size_t row = 0; row < rows; ++row, stored = stored.subspan(row_bytes))
        decode(weight_.dtype(), stored.first(row_bytes), sum_of_row(row));
      add_update(product, first + static_cast<std::size_t>(update_.first_row), sums.values());
      for (std::size_t row = 0; row < rows; ++row) take(first + row, sum_of_row(row));
    }
  }

  void add_update(const LowRankFactors::PackedProduct& product, std::size_t first_row,
                  std::span<float> sums) const {
    const auto add_to = [&](std::span<float> values) {
      add_product(&product.left[first_row * product.rank], product.right.values().data(), product.rank,
                  update_.scale, values.data(), width_);
    };
    if (!update_.is_rounded_first) {
      add_to(sums);
      return;
    }
    std::vector<float> update(sums.size());
    add_to(update);
    std::vector<std::byte> rounded(update.size() * element_size(dtype()));
    convert(DType::float32, std::as_bytes(std::span(update)), dtype(), rounded);
    decode(dtype(), rounded, update);
    std::ranges::transform(sums, update, sums.begin(), std::plus());
  }

  void normalize(std::size_t row, std::span<float> sum) const {
    const std::vector<float>& gains = gains_.get();
    if (update_.factors->is_transposed()) {
      std::ranges::transform(sum, gains, sum.begin(), std::multiplies());
      return;
    }
    double squares = 0;
    for (const double value : sum) squares += value * value;
    const float gain = gains[row] / static_cast<float>(std::sqrt(squares));
    for (float& value : sum) value *= gain;
  }

  /// The magnitudes. Those of a transposed weight belong to its columns, whose norms take a pass of their
  /// own.
  [[nodiscard]] std::vector<float> find_gains() const {
    std::vector<float> gains = floats_of(update_.magnitudes.value());
    if (!update_.factors->is_transposed()) return gains;
    std::vector<double> squares(columns_);
    for_each_sum(0, static_cast<std::size_t>(shape().front()),
                 [&](std::size_t /*row*/, std::span<float> sum) {
                   std::ranges::transform(squares, sum, squares.begin(),
                                          [](double total, double value) { return total + (value * value); });
                 });
    std::ranges::transform(gains, squares, gains.begin(), [](float gain, double total) {
      return gain / static_cast<float>(std::sqrt(total));
    });
    return gains;
  }

  Tensor weight_;
  LowRankUpdate update_;
  std::size_t columns_;
  std::size_t width_;
  Lazy<std::vector<float>> gains_{[this] { return find_gains(); }};
};

}  // namespace

std::shared_ptr<const LowRankFactors> low_rank_factors(Tensor a, Tensor b, std::int64_t experts,
                                                       bool is_transposed) {
  return std::make_shared<LowRankFactors>(std::move(a), std::move(b), experts, is_transposed);
}

Tensor with_update(const Tensor& weight, LowRankUpdate update, DType dtype) {
  return Tensor(std::make_shared<UpdatedWeight>(weight, std::move(update), dtype));
}

}  // namespace ckpt
