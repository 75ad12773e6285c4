#include "tensor/reordered.hpp"

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "base/bytes.hpp"
#include "stores/spill.hpp"
#include "tensor/pieces.hpp"
#include "tensor/strided.hpp"

namespace ckpt {
namespace {

constexpr std::uint64_t kLargestBox = 4 * kMiB;
/// The rows of a box are copied into the output one by one, so they should not be very short.
constexpr std::int64_t kShortestRow = 32;

class CopiedBox final : public Tensor::Source {
 public:
  /// With `reads_through`, the storage is first read from the box's first element to its last, holes
  /// included.
  CopiedBox(Tensor box, bool reads_through)
      : Source(box.dtype(), box.shape()), box_(std::move(box)), reads_through_(reads_through) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    std::unique_lock lock(mutex_);
    fill();
    const SourcePtr copy = copy_;
    bytes_used_ += out.size();
    if (bytes_used_ >= copy->size()) {
      copy_.reset();
      bytes_used_ = 0;
    }
    lock.unlock();
    copy->read(static_cast<std::uint64_t>(first) * element_size(dtype()), out);
  }

  /// Passes over a box that another thread is copying, so that threads which need the same boxes share the
  /// work.
  void will_read(std::int64_t /*first*/, std::int64_t /*count*/) const override {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) fill();
  }

  void list_storages(std::vector<const Storage*>& out) const override { box_.source().list_storages(out); }

 private:
  void fill() const {
    if (copy_) return;
    if (std::exchange(reads_through_, false)) read_through();
    std::string bytes(box_.byte_size(), '\0');
    box_.read(0, writable_bytes_of(bytes));
    copy_ = scratch_copy(std::move(bytes));
  }

  void read_through() const {
    const View& view = *view_of(box_);
    const std::uint64_t width = element_size(dtype());
    const std::uint64_t end =
        static_cast<std::uint64_t>(view.offset + view_extent(shape(), view.strides)) * width;
    Buffer buffer;
    for (std::uint64_t at = static_cast<std::uint64_t>(view.offset) * width; at < end; at += kBlockSize)
      view.storage->read(at, buffer.take(std::min<std::uint64_t>(kBlockSize, end - at)));
  }

  Tensor box_;
  mutable bool reads_through_;
  mutable std::mutex mutex_;
  mutable SourcePtr copy_;
  mutable std::uint64_t bytes_used_ = 0;
};

/// Copies all the boxes of a read before it uses any, so that it never waits while another is still to be
/// copied.
class BoxesCopiedFirst final : public Tensor::Source {
 public:
  explicit BoxesCopiedFirst(Tensor boxes) : Source(boxes.dtype(), boxes.shape()), boxes_(std::move(boxes)) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    boxes_.source().will_read(first, static_cast<std::int64_t>(out.size() / element_size(dtype())));
    boxes_.read(first, out);
  }
  void list_storages(std::vector<const Storage*>& out) const override { boxes_.source().list_storages(out); }

 private:
  Tensor boxes_;
};

/// The dimension with the widest stride, since cutting along it leaves no holes in the storage.
std::size_t dimension_to_cut(const Shape& shape, const Shape& strides) {
  std::size_t innermost = shape.size() - 1;
  while (shape[innermost] == 1) --innermost;
  std::optional<std::size_t> widest;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const bool can_be_cut = shape[dim] >= (dim == innermost ? 2 * kShortestRow : 2);
    if (can_be_cut && (!widest || strides[dim] > strides[*widest])) widest = dim;
  }
  return widest.value_or(innermost);
}

void add_boxes(DType dtype, Shape shape, View view, Shape origin, bool reads_through,
               std::vector<Piece>& boxes) {
  if (static_cast<std::uint64_t>(element_count(shape)) * element_size(dtype) <= kLargestBox) {
    boxes.push_back({Tensor(std::make_shared<CopiedBox>(
                         strided_tensor(dtype, std::move(shape), std::move(view)), reads_through)),
                     std::move(origin)});
    return;
  }
  const std::size_t dim = dimension_to_cut(shape, view.strides);
  const std::int64_t size = shape[dim];
  shape[dim] = size / 2;
  add_boxes(dtype, shape, view, origin, reads_through, boxes);
  view.offset += shape[dim] * view.strides[dim];
  origin[dim] += shape[dim];
  shape[dim] = size - shape[dim];
  add_boxes(dtype, std::move(shape), std::move(view), std::move(origin), reads_through, boxes);
}

/// Each row of a transposed matrix needs every box, so all boxes would wait in scratch space at once. Bands
/// of rows avoid that, at the price of a short read for each stored row and band. Returns nullopt where those
/// would be too short.
std::optional<std::int64_t> rows_of_band(DType dtype, const Shape& shape, const View& view) {
  constexpr std::int64_t kLargestBand = 48 * kMiB;
  constexpr std::int64_t kShortestRead = kKiB;
  const auto width = static_cast<std::int64_t>(element_size(dtype));
  const std::int64_t elements = element_count(shape);
  const std::int64_t rows = kLargestBand / (elements / shape.front() * width);
  const bool pays = rows < shape.front() && view.strides.front() == 1 && rows * width >= kShortestRead &&
                    view_extent(shape, view.strides) == elements && !view.storage->has_latency();
  return pays ? std::optional(rows) : std::nullopt;
}

}  // namespace

Tensor reordered(DType dtype, const Shape& shape, const View& view) {
  const auto file_of = [&](std::size_t /*piece*/) { return view.storage->name(); };
  const std::int64_t rows = rows_of_band(dtype, shape, view).value_or(shape.front());
  std::vector<Piece> bands;
  for (Shape origin(shape.size()); origin.front() < shape.front(); origin.front() += rows) {
    Shape size = shape;
    size.front() = std::min(rows, shape.front() - origin.front());
    View band = view;
    band.offset += origin.front() * view.strides.front();
    // The first of several bands brings the storage into the page cache with long reads, and checksums it on
    // the way.
    const bool reads_through = origin.front() == 0 && rows < shape.front();
    std::vector<Piece> boxes;
    add_boxes(dtype, size, std::move(band), Shape(shape.size()), reads_through, boxes);
    bands.push_back(
        {Tensor(std::make_shared<BoxesCopiedFirst>(assemble(dtype, size, std::move(boxes), file_of))),
         origin});
  }
  return assemble(dtype, shape, std::move(bands), file_of);
}

}  // namespace ckpt
