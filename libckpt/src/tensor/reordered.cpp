#include "tensor/reordered.hpp"

#include <mutex>
#include <optional>

#include "base/bytes.hpp"
#include "stores/spill.hpp"
#include "tensor/pieces.hpp"

namespace ckpt {
namespace {

constexpr std::uint64_t kLargestBox = 4 * kMiB;
/// The rows of a box are copied into the output one by one, so they should not be very short.
constexpr std::int64_t kShortestRow = 32;

class CopiedBox final : public Tensor::Source {
 public:
  explicit CopiedBox(Tensor box) : Source(box.dtype(), box.shape()), box_(std::move(box)) {}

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
    std::string bytes(box_.byte_size(), '\0');
    box_.read(0, writable_bytes_of(bytes));
    copy_ = scratch_copy(std::move(bytes));
  }

  Tensor box_;
  mutable std::mutex mutex_;
  mutable SourcePtr copy_;
  mutable std::uint64_t bytes_used_ = 0;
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

void add_boxes(DType dtype, Shape shape, View view, Shape origin, std::vector<Piece>& boxes) {
  if (static_cast<std::uint64_t>(element_count(shape)) * element_size(dtype) <= kLargestBox) {
    boxes.push_back(
        {Tensor(std::make_shared<CopiedBox>(strided_tensor(dtype, std::move(shape), std::move(view)))),
         std::move(origin)});
    return;
  }
  const std::size_t dim = dimension_to_cut(shape, view.strides);
  const std::int64_t size = shape[dim];
  shape[dim] = size / 2;
  add_boxes(dtype, shape, view, origin, boxes);
  view.offset += shape[dim] * view.strides[dim];
  origin[dim] += shape[dim];
  shape[dim] = size - shape[dim];
  add_boxes(dtype, std::move(shape), std::move(view), std::move(origin), boxes);
}

}  // namespace

Tensor reordered(DType dtype, const Shape& shape, const View& view) {
  std::vector<Piece> boxes;
  add_boxes(dtype, shape, view, Shape(shape.size()), boxes);
  return assemble(dtype, shape, std::move(boxes), [&](std::size_t /*box*/) { return view.storage->name(); });
}

}  // namespace ckpt
