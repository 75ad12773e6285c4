#include "tensor/views.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/storage.hpp"
#include "tensor/oversized.hpp"
#include "tensor/pieces.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

/// Picks elements out of another tensor's row-major order by an offset and strides, and reads them in runs.
class Restrided final : public Tensor::Source {
 public:
  Restrided(Tensor inner, Shape shape, Shape strides, std::int64_t offset)
      : Source(inner.dtype(), std::move(shape)),
        inner_(std::move(inner)),
        steps_(std::move(strides)),
        offset_(offset) {
    for (std::size_t axis = steps_.size(); axis-- > 0;) {
      if (steps_[axis] != run_ && this->shape()[axis] != 1) break;
      run_ *= this->shape()[axis];
    }
  }

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const std::size_t width = element_size(dtype());
    for_each_run(first, static_cast<std::int64_t>(out.size() / width),
                 [&](std::int64_t start, std::int64_t count) {
                   inner_.read(start, out.first(static_cast<std::size_t>(count) * width));
                   out = out.subspan(static_cast<std::size_t>(count) * width);
                 });
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    for_each_run(first, count,
                 [this](std::int64_t start, std::int64_t run) { inner_.source().will_read(start, run); });
  }

  void list_storages(std::vector<const Storage*>& out) const override {
    numel() == inner_.numel() ? inner_.source().list_storages(out) : list_storages_in(0, numel(), out);
  }

  void list_storages_in(std::int64_t first, std::int64_t count,
                        std::vector<const Storage*>& out) const override {
    std::unordered_set<const Storage*> seen;
    std::vector<const Storage*> of_run;
    for_each_run(first, count, [&](std::int64_t start, std::int64_t run) {
      of_run.clear();
      inner_.source().list_storages_in(start, run, of_run);
      std::ranges::copy_if(of_run, std::back_inserter(out),
                           [&](const Storage* one) { return seen.insert(one).second; });
    });
  }

  [[nodiscard]] bool has_data() const override { return inner_.has_data(); }
  [[nodiscard]] bool scattered() const override { return inner_.source().scattered(); }

 private:
  template <typename Visit>
  void for_each_run(std::int64_t first, std::int64_t count, const Visit& visit) const {
    for (const std::int64_t end = first + count; first < end;) {
      std::int64_t start = offset_;
      for (std::int64_t rest = first, axis = std::ssize(steps_); axis-- > 0;
           rest /= shape()[static_cast<std::size_t>(axis)])
        start += rest % shape()[static_cast<std::size_t>(axis)] * steps_[static_cast<std::size_t>(axis)];
      const std::int64_t length = std::min(end - first, run_ - (first % run_));
      visit(start, length);
      first += length;
    }
  }

  Tensor inner_;
  Shape steps_;
  std::int64_t offset_;
  std::int64_t run_ = 1;
};

/// Lets a view be laid over computed elements.
class ElementsAsBytes final : public ByteSource {
 public:
  explicit ElementsAsBytes(Tensor tensor) : tensor_(std::move(tensor)) {}
  [[nodiscard]] std::string name() const override { return {}; }
  [[nodiscard]] std::uint64_t size() const override { return tensor_.byte_size(); }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    tensor_.read(static_cast<std::int64_t>(offset / element_size(tensor_.dtype())), out);
  }

  Tensor tensor_;
};

/// Has any strides over another tensor's row-major order, and gathers them as a view of a storage does.
class Gathered final : public Tensor::Source {
 public:
  Gathered(Tensor original, const Shape& shape, Shape strides)
      : Source(original.dtype(), shape),
        original_(std::move(original)),
        view_(strided_tensor(
            dtype(), shape,
            {.storage = std::make_shared<Storage>(std::make_shared<ElementsAsBytes>(original_)),
             .strides = std::move(strides)})) {}

  void read(std::int64_t first, std::span<std::byte> out) const override { view_.read(first, out); }
  void list_storages(std::vector<const Storage*>& out) const override {
    original_.source().list_storages(out);
  }
  [[nodiscard]] bool scattered() const override { return true; }

 private:
  Tensor original_;
  Tensor view_;
};

std::int64_t size_along(const Tensor& tensor, std::size_t axis) {
  if (axis >= tensor.shape().size())
    corrupt("its shape, {}, has no axis {}", shape_text(tensor.shape()), axis);
  return tensor.shape()[axis];
}

}  // namespace

Tensor sliced(const Tensor& tensor, std::size_t axis, std::int64_t first, std::int64_t count) {
  if (first < 0 || count < 0 || count > size_along(tensor, axis) - first)
    corrupt("its shape, {}, does not have {} entries from {} on along axis {}", shape_text(tensor.shape()),
            count, first, axis);
  if (count == tensor.shape()[axis]) return tensor;
  Shape shape = tensor.shape();
  const Shape strides = contiguous_strides(shape);
  shape[axis] = count;
  return Tensor(std::make_shared<Restrided>(axis == 0 ? with_pieces_for(tensor, first, count) : tensor, shape,
                                            strides, first * strides[axis]));
}

Tensor sliced(const Tensor& tensor, std::span<const Slice> slices) {
  require_not_oversized(tensor);
  const View* stored = view_of(tensor);
  View view = stored != nullptr ? *stored : View{.strides = contiguous_strides(tensor.shape())};
  Shape shape = tensor.shape();
  for (std::size_t axis = 0; axis < slices.size(); ++axis) {
    const auto [first, count, step] = slices[axis];
    const std::int64_t size = size_along(tensor, axis);
    if (count < 0 || step < 1 ||
        (count > 0 && (first < 0 || first >= size || count - 1 > (size - 1 - first) / step)))
      corrupt("its shape, {}, does not have {} entries from {} on along axis {}", shape_text(tensor.shape()),
              count, first, axis);
    shape[axis] = count;
    if (count > 0) view.offset += first * view.strides[axis];
    if (count > 1) view.strides[axis] *= step;
  }
  if (shape == tensor.shape()) return tensor;
  if (element_count(shape) == 0) return Tensor::from_bytes(tensor.dtype(), shape, {});
  if (stored != nullptr) return strided_tensor(tensor.dtype(), shape, view);
  // A step along the last axis would make each element a read of its own, so whole runs are read first.
  const std::int64_t last_step = std::exchange(view.strides.back(), 1);
  Shape runs = shape;
  runs.back() = ((shape.back() - 1) * last_step) + 1;
  const Tensor box(std::make_shared<Restrided>(tensor, runs, view.strides, view.offset));
  Shape strides = contiguous_strides(runs);
  strides.back() = last_step;
  return last_step == 1 ? box : Tensor(std::make_shared<Gathered>(box, shape, strides));
}

Tensor chunk_of(const Tensor& tensor, std::size_t axis, std::int64_t index, std::int64_t parts) {
  const std::int64_t size = size_along(tensor, axis);
  if (parts < 1 || size % parts != 0)
    corrupt("its shape, {}, cannot be cut into {} equal parts along axis {}", shape_text(tensor.shape()),
            parts, axis);
  return sliced(tensor, axis, index * (size / parts), size / parts);
}

Tensor row_of(const Tensor& tensor, std::int64_t index) {
  const Tensor row = sliced(tensor, 0, index, 1);
  return reshaped(row, {row.shape().begin() + 1, row.shape().end()});
}

Tensor viewed_as(const Tensor& tensor, Shape shape) {
  const Shape asked = shape;
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    *free = tensor.numel() / std::max<std::int64_t>(element_count(shape), 1);
  }
  if (element_count(shape) != tensor.numel())
    corrupt("its shape, {}, cannot be viewed as {}", shape_text(tensor.shape()), shape_text(asked));
  return shape == tensor.shape() ? tensor : reshaped(tensor, std::move(shape));
}

Tensor permuted(const Tensor& tensor, const std::vector<std::size_t>& axes) {
  const Shape old_strides = contiguous_strides(tensor.shape());
  Shape shape;
  Shape strides;
  for (const std::size_t axis : axes) {
    shape.push_back(size_along(tensor, axis));
    strides.push_back(old_strides[axis]);
  }
  return Tensor(std::make_shared<Restrided>(tensor, shape, strides, 0));
}

Tensor transposed(const Tensor& tensor) {
  size_along(tensor, 1);
  Shape shape = tensor.shape();
  Shape strides = contiguous_strides(shape);
  for (Shape* sizes : {&shape, &strides}) std::swap(sizes->back(), (*sizes)[sizes->size() - 2]);
  return Tensor(std::make_shared<Gathered>(tensor, shape, strides));
}

Tensor concatenated(std::span<const Tensor> tensors, std::size_t axis) {
  Shape shape = tensors.front().shape();
  Shape origin(shape.size());
  std::vector<Piece> pieces;
  for (const Tensor& tensor : tensors) {
    const std::int64_t size = size_along(tensor, axis);
    pieces.push_back({tensor, origin});
    origin.at(axis) = checked_add(origin.at(axis), size);
  }
  shape[axis] = origin[axis];
  return assemble(tensors.front().dtype(), shape, std::move(pieces),
                  [](std::size_t /*piece*/) { return std::string(); });
}

}  // namespace ckpt
