#include "ops/compare_tensors.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfloat>
#include <cstring>

#include "base/crc.hpp"
#include "base/fail.hpp"
#include "base/vectorised.hpp"
#include "stream/checksums.hpp"
#include "stream/tiles.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kChunk = 1024;
using Numbers = std::array<double, kChunk>;

/// The sizes of the differences between finite numbers. `count` is a multiple of kLanes.
CKPT_VECTORISED TensorChange measure_sizes(const Numbers& first, const Numbers& second, std::size_t count) {
  Lanes max_absolute{};
  Lanes max_relative{};
  Lanes squared_difference{};
  Lanes squared_first{};
  for (std::size_t start = 0; start < count; start += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const double raw = std::abs(first[start + lane] - second[start + lane]);
      const double distance = std::isfinite(raw) ? raw : 0;
      const double size = std::isfinite(raw) ? std::abs(first[start + lane]) : 0;
      max_absolute[lane] = std::max(max_absolute[lane], distance);
      max_relative[lane] = std::max(max_relative[lane], distance / size);  // 0 / 0 is never the larger
      squared_difference[lane] += distance * distance;
      squared_first[lane] += size * size;
    }
  }
  return {.max_absolute = std::ranges::max(max_absolute),
          .max_relative = std::ranges::max(max_relative),
          .squared_difference = sum_of(squared_difference),
          .squared_first = sum_of(squared_first)};
}

/// A faster measure_sizes() for the usual chunk of float32, in which all numbers are finite and no relative
/// difference comes near `known_relative`, so that nothing needs dividing. Returns nullopt for any other
/// chunk.
CKPT_VECTORISED std::optional<TensorChange> measure_usual_sizes(const std::byte* first,
                                                                const std::byte* second,
                                                                double known_relative) {
  const auto at = [](const std::byte* numbers, std::size_t index) {
    return load<float>(numbers + (index * sizeof(float)));
  };
  if (known_relative < HUGE_VAL) {
    // The margin and the strict comparison cover the rounding in float32.
    const auto safe_relative = static_cast<float>(std::min<double>(known_relative * (1 - 1e-6), FLT_MAX));
    std::uint32_t near = 0;
    for (std::size_t index = 0; index < kChunk; ++index) {
      const float distance = std::abs(at(first, index) - at(second, index));
      const bool is_below = distance < safe_relative * std::abs(at(first, index));
      near += (is_below ? 0U : 1U) & (distance == 0 ? 0U : 1U);
    }
    if (near > 0) return std::nullopt;
  }
  Lanes max_absolute{};
  Lanes squared_difference{};
  Lanes squared_first{};
  for (std::size_t start = 0; start < kChunk; start += kLanes) {
#pragma GCC unroll 1
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const double number = at(first, start + lane);
      const double distance = std::abs(number - at(second, start + lane));
      max_absolute[lane] = distance > max_absolute[lane] ? distance : max_absolute[lane];
      squared_difference[lane] += distance * distance;
      squared_first[lane] += number * number;
    }
  }
  const TensorChange change{.max_absolute = std::ranges::max(max_absolute),
                            .squared_difference = sum_of(squared_difference),
                            .squared_first = sum_of(squared_first)};
  return std::isfinite(change.squared_difference) ? std::optional(change) : std::nullopt;
}

CKPT_VECTORISED TensorChange count_new_non_finite(const Numbers& first, const Numbers& second,
                                                  std::size_t count) {
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  for (std::size_t index = 0; index < count; ++index) {
    nans += std::isnan(second[index]) && !std::isnan(first[index]) ? 1U : 0U;
    infinities += std::abs(second[index]) == HUGE_VAL && first[index] != second[index] ? 1U : 0U;
  }
  return {.new_nans = nans, .new_infinities = infinities};
}

std::uint64_t count_far(const Numbers& first, const Numbers& second, std::size_t count,
                        std::size_t per_element, const DiffOptions& options) {
  std::uint64_t far = 0;
  for (std::size_t start = 0; start < count; start += per_element) {
    const std::size_t last = start + per_element - 1;
    const bool close = is_close(first[start], second[start], options.rtol, options.atol) &&
                       is_close(first[last], second[last], options.rtol, options.atol);
    far += close ? 0U : 1U;
  }
  return far;
}

template <std::size_t Width>
std::uint64_t count_unequal(std::span<const std::byte> first, std::span<const std::byte> second) {
  std::uint32_t unequal = 0;  // enough for a tile, and a narrow sum is quicker
  for (std::size_t at = 0; at < first.size(); at += Width)
    unequal += std::memcmp(&first[at], &second[at], Width) != 0 ? 1U : 0U;
  return unequal;
}

CKPT_VECTORISED std::uint64_t count_unequal(std::span<const std::byte> first,
                                            std::span<const std::byte> second, std::size_t width) {
  switch (width) {
    case 1: return count_unequal<1>(first, second);
    case 2: return count_unequal<2>(first, second);
    case 4: return count_unequal<4>(first, second);
    case 8: return count_unequal<8>(first, second);
    default: return count_unequal<16>(first, second);
  }
}

struct Elements {
  DType dtype;
  std::span<const std::byte> bytes;
};

/// Decodes `count` elements from `start` on, and pads them with zeros to whole lanes.
std::size_t decode_chunk(const Elements& elements, std::size_t start, std::size_t count, Numbers& out) {
  const std::size_t width = element_size(elements.dtype);
  const std::size_t numbers = count * numbers_per_element(elements.dtype);
  decode(elements.dtype, elements.bytes.subspan(start * width, count * width), std::span(out).first(numbers));
  const std::size_t padded = divide_up(numbers, kLanes) * kLanes;
  std::ranges::fill(std::span(out).subspan(numbers, padded - numbers), 0.0);
  return padded;
}

std::optional<TensorChange> measure_usual_chunk(const Elements& first, const Elements& second,
                                                std::size_t start, double known_relative) {
  if (!fits_float32(first.dtype) || !fits_float32(second.dtype)) return std::nullopt;
  const auto floats = [start](const Elements& elements, std::span<float> scratch) {
    const std::size_t width = element_size(elements.dtype);
    return as_float32(elements.dtype, elements.bytes.subspan(start * width, kChunk * width), scratch).data();
  };
  std::array<float, kChunk> one;    // NOLINT(*-member-init): filled before each use
  std::array<float, kChunk> other;  // NOLINT(*-member-init)
  return measure_usual_sizes(floats(first, one), floats(second, other), known_relative);
}

/// `known_relative` is a relative difference that was found elsewhere in the tensor; smaller ones may be
/// passed over.
TensorChange measure(const Elements& first, const Elements& second, bool is_packed,
                     const DiffOptions& options, double known_relative = 0) {
  const std::size_t count = first.bytes.size() / element_size(first.dtype);
  const std::size_t per_element = numbers_per_element(first.dtype);
  const bool has_numbers = !is_packed && is_numeric(first.dtype) && is_numeric(second.dtype) &&
                           per_element == numbers_per_element(second.dtype);
  const bool by_bits =
      first.dtype == second.dtype && (!has_numbers || (options.rtol == 0 && options.atol == 0));
  TensorChange change;
  if (by_bits) change.changed = count_unequal(first.bytes, second.bytes, element_size(first.dtype));
  if (!has_numbers) return by_bits ? change : TensorChange{.changed = count};

  Numbers one;    // NOLINT(*-member-init): filled before each use
  Numbers other;  // NOLINT(*-member-init)
  for (std::size_t start = 0; start < count; start += kChunk / per_element) {
    const std::size_t length = std::min(kChunk / per_element, count - start);
    const std::optional<TensorChange> usual =
        length == kChunk
            ? measure_usual_chunk(first, second, start, std::max(known_relative, change.max_relative))
            : std::nullopt;
    if (usual) change.add(*usual);
    if (usual && by_bits) continue;
    const std::size_t padded = decode_chunk(first, start, length, one);
    decode_chunk(second, start, length, other);
    if (!usual) {
      change.add(measure_sizes(one, other, padded));
      change.add(count_new_non_finite(one, other, padded));
    }
    if (!by_bits) change.changed += count_far(one, other, padded, per_element, options);
  }
  return change;
}

/// A tile that was read without verifying its CRC. If `storage` is set, check_with() must report the CRC to
/// it.
struct UncheckedTile {
  Elements elements;
  const Storage* storage = nullptr;
  Storage::Range range;

  void check_with(std::uint32_t crc) const {
    if (storage != nullptr) storage->adopt({range, crc});
  }
};

/// Reads a contiguous tensor directly from its file, so that the caller can compute one CRC for two equal
/// tiles.
UncheckedTile read_unchecked(const NamedTensor& named, const Tile& tile, Buffer& buffer) {
  const Tensor& tensor = named.tensor;
  const View* view = view_of(tensor);
  if (!is_stored_as_read(tensor) || !view->storage->has_checksum())
    return {{tensor.dtype(), read_tile(named, tile, buffer)}};
  const std::uint64_t width = element_size(tensor.dtype());
  const Storage::Range range{static_cast<std::uint64_t>(view->offset + tile.first) * width,
                             static_cast<std::uint64_t>(tile.count) * width};
  const std::span<std::byte> bytes = buffer.take(range.size);
  in_tensor(named.name, [&] {
    const Place place = view->storage->place();
    place.file->read(place.offset + range.offset, bytes);
  });
  return {{tensor.dtype(), bytes}, view->storage.get(), range};
}

/// Equal bytes have equal CRCs, so one computation checks both. Returns whether they are equal.
bool check_and_compare(const UncheckedTile& first, const UncheckedTile& second) {
  const auto [dtype, bytes] = first.elements;
  const bool is_equal = dtype == second.elements.dtype &&
                        std::memcmp(bytes.data(), second.elements.bytes.data(), bytes.size()) == 0;
  const std::uint32_t crc = first.storage != nullptr ? crc_of(bytes) : 0;
  first.check_with(crc);
  if (second.storage != nullptr)
    second.check_with(is_equal && first.storage != nullptr ? crc : crc_of(second.elements.bytes));
  return is_equal;
}

class Comparison {
 public:
  Comparison(std::span<const TensorPair> pairs, const DiffOptions& options)
      : pairs_(pairs),
        options_(options),
        executor_(options.run),
        changes_(pairs.size()),
        known_relative_(pairs.size()) {
    for (const auto& [first, second, is_packed] : pairs) {
      const std::size_t widest =
          std::max(element_size(first.tensor.dtype()), element_size(second.tensor.dtype()));
      // Two tiles share the core's cache, so each is half the usual size.
      const std::size_t size = std::max(tile_size(first.tensor), tile_size(second.tensor)) / 2;
      tiling_.add(first.tensor.numel(), static_cast<std::int64_t>(size / widest));
      executor_.expect(first.tensor.byte_size() + second.tensor.byte_size());
    }
  }

  std::vector<TensorChange> run() {
    compare_tiles();
    for (std::size_t index = 0; index < pairs_.size(); ++index)
      changes_[index].elements = static_cast<std::uint64_t>(pairs_[index].first.tensor.numel());
    if (stopped_) return changes_;
    complete_norms();
    std::vector<NamedTensor> all;
    for (const auto& [first, second, is_packed] : pairs_) all.insert(all.end(), {first, second});
    verify_checksums(executor_, all);
    return changes_;
  }

 private:
  /// Equal bytes are the usual case, and cost no arithmetic.
  void compare_tiles() {
    Lookahead lookahead(tiling_.size(), [this](std::size_t index) {
      const Tile tile = tiling_[index];
      return announce_tile(pairs_[tile.tensor].first.tensor, tile) +
             announce_tile(pairs_[tile.tensor].second.tensor, tile);
    });
    executor_.run_and_fold(
        tiling_.size(),
        [&](std::size_t index, Workspace& workspace) -> std::optional<TensorChange> {
          if (stopped_) return std::nullopt;
          lookahead.reach(index);
          const Tile tile = tiling_[index];
          const auto& [one, other, is_packed] = pairs_[tile.tensor];
          const UncheckedTile first = read_unchecked(one, tile, workspace.first);
          const UncheckedTile second = read_unchecked(other, tile, workspace.second);
          executor_.advance(first.elements.bytes.size() + second.elements.bytes.size());
          if (check_and_compare(first, second)) return std::nullopt;
          std::atomic<double>& known = known_relative_[tile.tensor];
          const TensorChange change = measure(first.elements, second.elements, is_packed, options_, known);
          if (change.max_relative > known) known = change.max_relative;
          if (change.changed > 0 && options_.stop_at_first) stopped_ = true;
          return change;
        },
        [&](std::size_t index, const std::optional<TensorChange>& change) {
          measured_.push_back(change.has_value());
          if (change) changes_[tiling_[index].tensor].add(*change);
        });
  }

  /// A changed tensor's norm has to cover its equal tiles too.
  void complete_norms() {
    std::vector<Tile> tiles;
    for (std::size_t index = 0; index < tiling_.size(); ++index) {
      if (!measured_[index] && changes_[tiling_[index].tensor].changed > 0) tiles.push_back(tiling_[index]);
    }
    executor_.run_and_fold(
        tiles.size(),
        [&](std::size_t index, Workspace& workspace) {
          const NamedTensor& tensor = pairs_[tiles[index].tensor].first;
          const Elements elements{tensor.tensor.dtype(), read_tile(tensor, tiles[index], workspace.first)};
          return measure(elements, elements, pairs_[tiles[index].tensor].is_packed, {});
        },
        [&](std::size_t index, const TensorChange& change) { changes_[tiles[index].tensor].add(change); });
  }

  std::span<const TensorPair> pairs_;
  const DiffOptions& options_;
  Executor executor_;
  Tiling tiling_;
  std::vector<TensorChange> changes_;
  std::vector<std::atomic<double>> known_relative_;
  std::vector<bool> measured_;  // one for each tile
  std::atomic<bool> stopped_ = false;
};

}  // namespace

std::vector<TensorChange> compare_tensors(std::span<const TensorPair> pairs, const DiffOptions& options) {
  return Comparison(pairs, options).run();
}

}  // namespace ckpt
