// Reads a run of row-major elements out of a view with arbitrary strides.
//
// The run is cut into boxes. A box whose elements are adjacent in the storage is read straight into place.
// Any other is halved along its widest stride until the storage bytes that it spans are few and have no large
// holes; those are then read in one call and the elements picked out.

#include "tensor/strided.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <ranges>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "tensor/numbers.hpp"
#include "tensor/oversized.hpp"
#include "tensor/pick.hpp"
#include "tensor/reordered.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

constexpr std::int64_t kLargestSpan = kBlockSize;
// Reading through a hole of this size costs about as much as one more system call.
constexpr std::int64_t kLargestHole = 4 * kKiB;
constexpr std::int64_t kLargestInterleavedBlock = 64 * kKiB;
// Readers compare a few elements of shards, which is not worth reordering a tensor for.
constexpr std::int64_t kMostSampledElements = 1024;

using Axes = std::vector<Axis>;

/// Drops dimensions of size 1 and merges neighbours that step as one. Never returns none.
Axes simplified_axes(const Shape& shape, const Shape& strides, std::int64_t width) {
  Axes axes;
  std::int64_t to_step = width;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) continue;
    const std::int64_t from_step = strides[dim] * width;
    if (!axes.empty() && from_step == axes.back().from_step * axes.back().size) {
      axes.back().size *= shape[dim];
    } else {
      axes.push_back({shape[dim], from_step, to_step});
    }
    to_step *= shape[dim];
  }
  if (axes.empty()) axes.push_back({1, width, width});
  std::ranges::reverse(axes);
  return axes;
}

/// Whether the storage interleaves elements that lie far apart in row-major order. A run of small interleaved
/// blocks, such as the filters of a channels_last convolution, does not count, since few of them are cut.
bool is_interleaved(const Axes& axes, std::int64_t width) {
  std::int64_t span = width;
  std::int64_t interleaved_span = 0;
  for (const Axis& axis : axes | std::views::reverse) {
    const bool steps_inside = axis.from_step != 0 && axis.from_step < span;
    span += (axis.size - 1) * axis.from_step;
    if (steps_inside) interleaved_span = span;
  }
  return interleaved_span > kLargestInterleavedBlock || interleaved_span == span;
}

class Gather {
 public:
  Gather(const Storage& storage, std::int64_t width, std::int64_t largest_hole)
      : storage_(storage), width_(width), largest_hole_(largest_hole) {}

  /// Reads elements [first, first + count) of the box `axes` that starts at byte `from`.
  void run(std::span<const Axis> axes, std::int64_t from, std::int64_t first, std::int64_t count,
           std::byte* to) {
    const Axis outer = axes.front();
    const std::int64_t row = outer.to_step / width_;
    while (count > 0) {
      const std::int64_t row_start = from + (first / row * outer.from_step);
      std::int64_t done = 0;
      if (first % row == 0 && count >= row) {
        Axes whole_rows(axes.begin(), axes.end());
        whole_rows.front().size = count / row;
        done = count / row * row;
        box(whole_rows, row_start, to);
      } else {
        done = std::min(count, row - (first % row));
        run(axes.subspan(1), row_start, first % row, done, to);
      }
      first += done;
      count -= done;
      to += done * width_;
    }
  }

 private:
  void box(Axes& axes, std::int64_t from, std::byte* to) {
    std::int64_t span = width_;
    std::int64_t wanted = width_;
    bool same_steps = true;
    Axis* widest = nullptr;
    for (Axis& axis : axes) {
      if (axis.size == 1) continue;
      span += (axis.size - 1) * axis.from_step;
      wanted *= axis.size;
      same_steps = same_steps && axis.from_step == axis.to_step;
      if (widest == nullptr || axis.from_step > widest->from_step) widest = &axis;
    }
    if (widest == nullptr || (same_steps && span == wanted)) {
      storage_.read(static_cast<std::uint64_t>(from), {to, static_cast<std::size_t>(span)});
      return;
    }
    const bool same_steps_inside = std::ranges::all_of(axes, [&](const Axis& axis) {
      return &axis == widest || axis.size == 1 || axis.from_step == axis.to_step;
    });
    const std::int64_t slice_span = span - ((widest->size - 1) * widest->from_step);
    if (span <= kLargestSpan && widest->from_step - slice_span <= largest_hole_) {
      read_and_pick(axes, from, span, to);
      return;
    }
    if (const std::int64_t packed = widest->size * slice_span;
        !same_steps_inside && packed <= std::min(kLargestSpan, wanted)) {
      read_slices_and_pick(axes, *widest, from, slice_span, to);
      return;
    }
    const Axis whole = *widest;
    const std::int64_t half = whole.size / 2;
    widest->size = half;
    box(axes, from, to);
    widest->size = whole.size - half;
    box(axes, from + (half * whole.from_step), to + (half * whole.to_step));
    *widest = whole;
  }

  void read_and_pick(const Axes& axes, std::int64_t from, std::int64_t span, std::byte* to) {
    const std::span<std::byte> stored = buffer_.take(static_cast<std::size_t>(span));
    storage_.read(static_cast<std::uint64_t>(from), stored);
    pick_from(stored, axes, to);
  }

  /// Packs slices that lie far apart, since picking from one at a time would touch a cache line per element.
  void read_slices_and_pick(Axes& axes, Axis& across, std::int64_t from, std::int64_t slice_span,
                            std::byte* to) {
    const auto length = static_cast<std::size_t>(slice_span);
    // An odd number of cache lines, so that the slices do not compete for the same few sets of the cache.
    const std::size_t pitch = length < 1024 ? length : (divide_up<std::size_t>(length, 64) | 1U) * 64;
    const std::span<std::byte> stored = buffer_.take(static_cast<std::size_t>(across.size) * pitch);
    for (std::size_t start = 0; start < stored.size(); start += pitch, from += across.from_step)
      storage_.read(static_cast<std::uint64_t>(from), stored.subspan(start, length));
    const std::int64_t step = std::exchange(across.from_step, pitch);
    pick_from(stored, axes, to);
    across.from_step = step;
  }

  void pick_from(std::span<const std::byte> stored, const Axes& axes, std::byte* to) {
    moving_.clear();
    std::ranges::copy_if(axes, std::back_inserter(moving_), [](const Axis& axis) { return axis.size > 1; });
    // The longest axis goes innermost: a 3x3 kernel would otherwise cost a call per nine elements.
    std::ranges::stable_sort(moving_, {},
                             [](const Axis& axis) { return std::min<std::int64_t>(axis.size, 32); });
    pick(moving_, width_, stored.data(), to);
  }

  const Storage& storage_;
  std::int64_t width_;
  std::int64_t largest_hole_;
  Buffer buffer_;
  Axes moving_;
};

/// Turns stored elements into the values that they stand for.
void apply_flags(const View& view, DType dtype, std::span<std::byte> elements) {
  const std::size_t width = number_size(dtype);
  for (std::size_t start = 0; start < elements.size(); start += width) {
    const std::span<std::byte> number = elements.subspan(start, width);
    if (view.big_endian) std::ranges::reverse(number);
    const bool imaginary = is_complex(dtype) && start / width % 2 == 1;
    if (view.negated != (view.conjugated && imaginary)) number.back() ^= std::byte{0x80};
  }
}

bool is_plain(const View& view, const Shape& shape) {
  std::int64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) {
    if (shape[dim] != 1 && view.strides[dim] != stride) return false;
  }
  return !view.conjugated && !view.negated && !view.big_endian;
}

class StridedTensor final : public Tensor::Source {
 public:
  StridedTensor(DType dtype, Shape shape, View view)
      : Source(dtype, std::move(shape)), view_(std::move(view)) {
    const std::int64_t end = checked_add(view_.offset, view_extent(this->shape(), view_.strides));
    if (view_.offset < 0 ||
        (numel() > 0 && std::cmp_greater(end, view_.storage->size() / element_size(dtype)))) {
      corrupt("the file is damaged: a tensor of shape {} ends at element {} of a storage that has {}",
              shape_text(this->shape()), end, view_.storage->size() / element_size(dtype));
    }
    if (view_.negated && !is_floating_point(dtype) && !is_complex(dtype)) {
      unsupported("a lazily negated {} tensor cannot be read; call resolve_neg() before saving",
                  dtype_name(dtype));
    }
    if (this->shape().size() > 1 && numel() > 0 && is_interleaved(axes(), width()))
      reordering_ = std::make_unique<Reordering>();
  }

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const std::int64_t count = std::ssize(out) / width();
    const bool is_part_of_interleaved = count < numel() && reordering_;
    if (is_part_of_interleaved &&
        reordering_->elements_read.fetch_add(count) + count > kMostSampledElements) {
      read_reordered(first, out);
      return;
    }
    // The holes of an interleaved view hold its other elements, which would then be read again.
    Gather(*view_.storage, width(), is_part_of_interleaved ? 0 : kLargestHole)
        .run(axes(), view_.offset * width(), first, count, out.data());
    if (view_.conjugated || view_.negated || view_.big_endian) apply_flags(view_, dtype(), out);
  }

  void list_storages(std::vector<const Storage*>& out) const override { out.push_back(view_.storage.get()); }
  void will_read(std::int64_t first, std::int64_t count) const override {
    if (!view_.storage->has_latency()) return;
    // A permuted view has its elements in another order, but a pass over it reads the same bytes in the end.
    // The holes of a
    // column slice are fetched too, unless they are so large that a request for each row is quicker.
    constexpr std::int64_t kLargestFetchedHole = kMiB;
    const std::int64_t extent = view_extent(shape(), view_.strides);
    if (count == 0 ||
        (extent > numel() && (extent - numel()) * width() / (numel() / shape().back()) > kLargestFetchedHole))
      return;
    const double spread = std::max(static_cast<double>(extent) / static_cast<double>(numel()), 1.0);
    const auto bytes_for = [&](std::int64_t elements) {
      return static_cast<std::uint64_t>(static_cast<double>(elements) * spread) *
             static_cast<std::uint64_t>(width());
    };
    view_.storage->will_read(
        {static_cast<std::uint64_t>(view_.offset * width()) + bytes_for(first), bytes_for(count)});
  }

  StoredRun stored_run(std::int64_t first) const override {
    if (!is_plain(view_, shape())) return Source::stored_run(first);
    const Place start = view_.storage->place();
    return {numel() - first,
            {start.file, start.offset + static_cast<std::uint64_t>((view_.offset + first) * width())}};
  }

  bool scattered() const override { return reordering_ != nullptr; }
  const View* view() const override { return &view_; }
  Shape strides() const override { return view_.strides; }

 private:
  std::int64_t width() const { return static_cast<std::int64_t>(element_size(dtype())); }
  Axes axes() const { return simplified_axes(shape(), view_.strides, width()); }

  void read_reordered(std::int64_t first, std::span<std::byte> out) const {
    std::unique_lock lock(reordering_->mutex);
    std::optional<Tensor>& tensor = reordering_->tensor;
    if (!tensor) tensor = reordered(dtype(), shape(), view_);
    lock.unlock();

    tensor->read(first, out);
  }

  struct Reordering {
    std::atomic<std::int64_t> elements_read = 0;
    std::mutex mutex;
    std::optional<Tensor> tensor;
  };

  View view_;
  std::unique_ptr<Reordering> reordering_;  // only for an interleaved view
};

}  // namespace

std::int64_t view_extent(const Shape& shape, const Shape& strides) {
  if (strides.size() != shape.size() ||
      std::ranges::any_of(strides, [](auto stride) { return stride < 0; })) {
    corrupt("the file is damaged: a tensor's strides {} do not fit its shape {}", shape_text(strides),
            shape_text(shape));
  }
  if (element_count(shape) == 0) return 0;
  std::int64_t extent = 1;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    extent = checked_add(extent, checked_multiply(shape[dim] - 1, strides[dim]));
  }
  return extent;
}

bool is_stored_as_read(const Tensor& tensor) {
  return view_of(tensor) != nullptr && is_plain(*view_of(tensor), tensor.shape()) && !is_oversized(tensor);
}

Tensor strided_tensor(DType dtype, Shape shape, View view) {
  return Tensor(std::make_shared<StridedTensor>(dtype, std::move(shape), std::move(view)));
}

Tensor narrow(const Tensor& view, std::size_t dim, std::int64_t start, std::int64_t length) {
  if (view_of(view) == nullptr || dim >= view.shape().size() || start < 0 ||
      length > view.shape()[dim] - start) {
    corrupt("cannot take {} elements from {} along dimension {} of {}", length, start, dim,
            shape_text(view.shape()));
  }
  require_not_oversized(view);
  View part = *view_of(view);
  part.offset = checked_add(part.offset, checked_multiply(start, part.strides[dim]));
  Shape shape = view.shape();
  shape[dim] = length;
  return strided_tensor(view.dtype(), std::move(shape), std::move(part));
}

}  // namespace ckpt
