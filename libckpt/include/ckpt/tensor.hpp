#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ckpt/dtype.hpp"
#include "ckpt/storage.hpp"

namespace ckpt {

using Shape = std::vector<std::int64_t>;

/// Throws Error on a negative size or an overflow.
[[nodiscard]] std::int64_t element_count(const Shape& shape);
[[nodiscard]] Shape contiguous_strides(const Shape& shape);
/// "[3, 4]".
[[nodiscard]] std::string shape_text(const Shape& shape);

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

/// A dtype, a shape, and a way to fetch the elements on demand.
///
/// A Tensor is a cheap, immutable handle. It keeps its files alive, may outlive its Checkpoint, and may
/// be read from several threads at once.
class Tensor {
 public:
  /// Implement this for a new kind of tensor.
  class Source {
   public:
    Source(DType dtype, Shape shape);
    virtual ~Source() = default;

    [[nodiscard]] DType dtype() const { return dtype_; }
    [[nodiscard]] const Shape& shape() const { return shape_; }
    [[nodiscard]] std::int64_t numel() const { return numel_; }

    /// Tensor::read, with a range that is known to be inside the tensor and not empty.
    virtual void read(std::int64_t first, std::span<std::byte> out) const = 0;
    /// Appends every storage that read() may use.
    virtual void list_storages(std::vector<const Storage*>& out) const = 0;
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

  explicit Tensor(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  /// Throws Error if the view reaches outside its storage.
  [[nodiscard]] static Tensor strided(DType dtype, Shape shape, View view);
  /// A row-major tensor that fills its storage exactly.
  [[nodiscard]] static Tensor contiguous(DType dtype, Shape shape, std::shared_ptr<const Storage> storage);
  /// A row-major tensor held in memory.
  [[nodiscard]] static Tensor from_bytes(DType dtype, Shape shape, std::string bytes);
  /// A tensor of PyTorch's meta device: it has no elements to read.
  [[nodiscard]] static Tensor meta(DType dtype, Shape shape, Shape strides);

  [[nodiscard]] DType dtype() const { return source_->dtype(); }
  [[nodiscard]] const Shape& shape() const { return source_->shape(); }
  [[nodiscard]] std::int64_t numel() const { return source_->numel(); }
  [[nodiscard]] std::uint64_t byte_size() const;
  [[nodiscard]] Shape strides() const { return source_->strides(); }
  [[nodiscard]] bool has_data() const { return source_->has_data(); }
  /// Null unless the tensor is a view of one storage.
  [[nodiscard]] const View* view() const { return source_->view(); }
  [[nodiscard]] const Source& source() const { return *source_; }

  /// Fills `out` with the little-endian elements from row-major position `first` on.
  /// They are not known to be sound until verify() returns.
  void read(std::int64_t first, std::span<std::byte> out) const;
  /// Checks the stored CRC of every storage behind the tensor, reading what was not read yet.
  void verify() const;
  /// All elements, verified. Meant for small tensors.
  [[nodiscard]] std::string read_all() const;

  /// Whether both are the very same elements, as with tied weights. Empty tensors are never tied.
  [[nodiscard]] bool is_tied_to(const Tensor& other) const;

 private:
  std::shared_ptr<const Source> source_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// For each tensor, the position of the first one that it is tied to: its own, if none comes before.
[[nodiscard]] std::vector<std::size_t> first_of_ties(std::span<const NamedTensor> tensors);

}  // namespace ckpt
