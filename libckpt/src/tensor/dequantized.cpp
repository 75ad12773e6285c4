#include "tensor/dequantized.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

std::vector<float> floats_of(const Tensor& tensor, DType stored_as, std::int64_t first, std::int64_t count) {
  std::vector<std::byte> bytes(static_cast<std::size_t>(count) * element_size(stored_as));
  tensor.read(first, bytes);
  std::vector<float> numbers(static_cast<std::size_t>(count));
  decode(stored_as, bytes, numbers);
  return numbers;
}

class Dequantized final : public Tensor::Source {
 public:
  Dequantized(ScaledCodes scaled, Shape block, DType dtype, bool allow_overflow)
      : Source(dtype, scaled.codes.shape()),
        scaled_(std::move(scaled)),
        sizes_(shape()),
        block_(std::move(block)),
        allow_overflow_(allow_overflow) {
    if (sizes_.empty()) sizes_ = block_ = {1};
    // Rows that have one scale each are joined, so that the runs of a convolution are not a few elements
    // long.
    while (sizes_.size() > 1 && block_.back() >= sizes_.back()) {
      const std::int64_t length = sizes_.back();
      sizes_.pop_back();
      block_.pop_back();
      block_.back() = std::min(block_.back(), sizes_.back()) * length;
      sizes_.back() *= length;
    }
  }

  void read(std::int64_t first, std::span<std::byte> out) const override {
    // The codes of one step stay in the cache between being read and being multiplied.
    const std::size_t step = (scattered() ? 8 * kBlockSize : 256 * kKiB) * element_size(dtype());
    Buffer buffer;
    for (; !out.empty(); first += static_cast<std::int64_t>(step / element_size(dtype()))) {
      const std::span<std::byte> part = out.first(std::min(step, out.size()));
      if (fill(first, part, buffer) > 0 && !allow_overflow_)
        bad_request({{Action::allow_non_finite, "to let such values overflow"}},
                    "a dequantized value is too large for {}; choose a dtype with a wider range",
                    dtype_name(dtype()));
      out = out.subspan(part.size());
    }
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    scaled_.codes.source().will_read(first, count);
    if (first == 0) scaled_.scales.source().will_read(0, scaled_.scales.numel());
  }

  void list_storages(std::vector<const Storage*>& out) const override {
    scaled_.codes.source().list_storages(out);
    scaled_.scales.source().list_storages(out);
    if (scaled_.zero_points) scaled_.zero_points->source().list_storages(out);
  }

  [[nodiscard]] bool scattered() const override { return scaled_.codes.source().scattered(); }

 private:
  /// Elements in one row of `sizes_`.
  struct RowPart {
    std::int64_t first = 0;
    std::int64_t count = 0;
    std::int64_t first_scale = 0;
  };

  [[nodiscard]] std::int64_t scale_of(std::int64_t element) const {
    std::int64_t scale = 0;
    std::int64_t stride = 1;
    for (std::size_t dim = sizes_.size(); dim-- > 0; element /= sizes_[dim]) {
      scale += element % sizes_[dim] / block_[dim] * stride;
      stride *= divide_up(sizes_[dim], block_[dim]);
    }
    return scale;
  }

  /// Returns the number of values that overflowed.
  std::uint64_t fill(std::int64_t first, std::span<std::byte> out, Buffer& buffer) const {
    const DType from = scaled_.codes.dtype();
    const std::int64_t end = first + static_cast<std::int64_t>(out.size() / element_size(dtype()));
    const std::span<std::byte> codes =
        buffer.take(static_cast<std::size_t>(end - first) * element_size(from));
    scaled_.codes.read(first, codes);

    std::vector<RowPart> parts;
    std::int64_t lowest = INT64_MAX;
    std::int64_t highest = 0;
    for (std::int64_t at = first; at < end; at += parts.back().count) {
      const RowPart& part = parts.emplace_back(
          RowPart{at, std::min(end - at, sizes_.back() - (at % sizes_.back())), scale_of(at)});
      lowest = std::min(lowest, part.first_scale);
      highest = std::max(highest, scale_of(at + part.count - 1));
    }
    const DType scale_dtype =
        scaled_.scales.dtype() == DType::uint8 ? DType::float8_e8m0fnu : scaled_.scales.dtype();
    const std::vector<float> scales = floats_of(scaled_.scales, scale_dtype, lowest, highest - lowest + 1);
    const std::vector<float> zero_points =
        scaled_.zero_points
            ? floats_of(*scaled_.zero_points, scaled_.zero_points->dtype(), lowest, highest - lowest + 1)
            : std::vector<float>();

    std::uint64_t too_large = 0;
    for (const RowPart& part : parts) {
      const auto skipped_scales = static_cast<std::size_t>(part.first_scale - lowest);
      const ScaledRuns runs{std::span(scales).subspan(skipped_scales),
                            std::span(zero_points).subspan(std::min(skipped_scales, zero_points.size())),
                            static_cast<std::size_t>(block_.back()),
                            static_cast<std::size_t>(part.first % sizes_.back() % block_.back())};
      const auto slice = [&](std::span<std::byte> all, DType type) {
        return all.subspan(static_cast<std::size_t>(part.first - first) * element_size(type),
                           static_cast<std::size_t>(part.count) * element_size(type));
      };
      too_large += multiply_out(from, slice(codes, from), runs, dtype(), slice(out, dtype()));
    }
    return too_large;
  }

  ScaledCodes scaled_;
  Shape sizes_;
  Shape block_;
  bool allow_overflow_;
};

class UnpackedFp4 final : public Tensor::Source {
 public:
  UnpackedFp4(Tensor pairs, Shape shape)
      : Source(DType::float8_e4m3fn, std::move(shape)), pairs_(std::move(pairs)) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    // 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and their negatives.
    constexpr std::array<std::uint8_t, 16> kAsFp8 = {0x00, 0x30, 0x38, 0x3C, 0x40, 0x44, 0x48, 0x4C,
                                                     0x80, 0xB0, 0xB8, 0xBC, 0xC0, 0xC4, 0xC8, 0xCC};
    const auto skipped = static_cast<std::size_t>(first % 2);
    std::vector<std::uint8_t> pairs((skipped + out.size() + 1) / 2);
    pairs_.read(first / 2, std::as_writable_bytes(std::span(pairs)));
    std::vector<std::uint8_t> codes(2 * pairs.size());
    for (std::size_t index = 0; index < pairs.size(); ++index) {
      codes[2 * index] = kAsFp8[pairs[index] & 0xFU];
      codes[(2 * index) + 1] = kAsFp8[pairs[index] >> 4U];
    }
    std::ranges::copy(std::as_bytes(std::span(codes)).subspan(skipped, out.size()), out.begin());
  }

  void list_storages(std::vector<const Storage*>& out) const override { pairs_.source().list_storages(out); }

 private:
  Tensor pairs_;
};

}  // namespace

Tensor dequantized(const ScaledCodes& scaled, const Shape& block, DType dtype, bool allow_overflow) {
  return Tensor(std::make_shared<Dequantized>(scaled, block, dtype, allow_overflow));
}

Tensor unpacked_fp4(Tensor pairs, Shape shape) {
  return Tensor(std::make_shared<UnpackedFp4>(std::move(pairs), std::move(shape)));
}

}  // namespace ckpt
