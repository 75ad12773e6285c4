// What stands behind a Tensor.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ckpt/tensor.hpp"  // IWYU pragma: export

#include "io/storage.hpp"  // IWYU pragma: export

namespace ckpt {

[[nodiscard]] Shape contiguous_strides(const Shape& shape);

/// Where a tensor's elements lie in a storage. Offset and strides count elements.
struct View {
  std::shared_ptr<const Storage> storage;
  std::int64_t offset = 0;
  Shape strides;
  bool conjugated = false;  ///< The values are the complex conjugates of the stored ones.
  bool negated = false;     ///< The values are the negatives of the stored ones.
  bool big_endian = false;

  bool operator==(const View&) const = default;
};

/// Consecutive elements of a tensor. If the place has a file, they lie there just as read() gives them.
struct StoredRun {
  std::int64_t count = 0;
  Place place;
};

/// Implement this for a new kind of tensor.
class Tensor::Source {
 public:
  Source(DType dtype, Shape shape);
  virtual ~Source() = default;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::int64_t numel() const { return numel_; }

  /// Tensor::read, with a range that is known to be inside the tensor and not empty.
  virtual void read(std::int64_t first, std::span<std::byte> out) const = 0;
  /// Announces such a read to the sources below. See ByteSource::will_read.
  virtual void will_read(std::int64_t /*first*/, std::int64_t /*count*/) const {}
  /// Appends every storage that read() may use.
  virtual void list_storages(std::vector<const Storage*>& out) const = 0;
  /// The same for a read of only these elements. A tensor of many shards leaves out the others.
  virtual void list_storages_in(std::int64_t /*first*/, std::int64_t /*count*/,
                                std::vector<const Storage*>& out) const {
    list_storages(out);
  }
  /// The run that starts at this element.
  [[nodiscard]] virtual StoredRun stored_run(std::int64_t first) const { return {numel() - first}; }
  /// Whether neighbouring elements lie far apart, so that only large reads are efficient.
  [[nodiscard]] virtual bool scattered() const { return false; }
  [[nodiscard]] virtual bool has_data() const { return true; }
  [[nodiscard]] virtual const View* view() const { return nullptr; }
  [[nodiscard]] virtual Shape strides() const { return contiguous_strides(shape_); }

 private:
  DType dtype_;
  Shape shape_;
  std::int64_t numel_;
};

/// Null unless the tensor is a view of one storage.
[[nodiscard]] inline const View* view_of(const Tensor& tensor) {
  return tensor.source().view();
}

/// Whether the tensor is a view whose elements lie in its storage just as read() gives them.
[[nodiscard]] bool is_stored_as_read(const Tensor& tensor);

/// Throws ErrorKind::corrupt if the view reaches outside its storage.
[[nodiscard]] Tensor strided_tensor(DType dtype, Shape shape, View view);
/// A row-major tensor that fills its storage exactly.
[[nodiscard]] Tensor contiguous_tensor(DType dtype, Shape shape, std::shared_ptr<const Storage> storage);

/// For each tensor, the position of the first one that it is tied to, which may be its own.
[[nodiscard]] std::vector<std::size_t> first_of_ties(std::span<const NamedTensor> tensors);

}  // namespace ckpt
