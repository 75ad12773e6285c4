#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ckpt/dtype.hpp"
#include "ckpt/io.hpp"

namespace ckpt {

using Shape = std::vector<std::int64_t>;

/// The product of the sizes. Throws ErrorKind::corrupt for a negative size or an overflow.
[[nodiscard]] std::int64_t element_count(const Shape& shape);
/// A shape as text, such as "[3, 4]".
[[nodiscard]] std::string shape_text(const Shape& shape);

/// A dtype, a shape, and a way to read the elements on demand.
///
/// A Tensor is a cheap, immutable handle. It keeps its files open, may outlive its Checkpoint, and may be
/// read from several threads at once.
class Tensor {
 public:
  /// Private to the library.
  class Source;
  explicit Tensor(std::shared_ptr<const Source> source) : source_(std::move(source)) {}
  [[nodiscard]] const Source& source() const { return *source_; }

  /// A tensor of the little-endian, row-major elements in `bytes`. Throws ErrorKind::corrupt unless they
  /// fill the shape exactly.
  [[nodiscard]] static Tensor from_bytes(DType dtype, Shape shape, std::string bytes);
  /// Like from_bytes(), but the elements are read from `bytes` only when they are needed.
  [[nodiscard]] static Tensor from_source(DType dtype, Shape shape, SourcePtr bytes);
  /// A tensor on PyTorch's meta device, which has no elements to read.
  [[nodiscard]] static Tensor meta(DType dtype, Shape shape, Shape strides);

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const Shape& shape() const;
  [[nodiscard]] std::int64_t numel() const;
  [[nodiscard]] std::uint64_t byte_size() const;
  /// The strides that the tensor was saved with. read() gives row-major order whatever they are.
  [[nodiscard]] Shape strides() const;
  /// False for a meta tensor.
  [[nodiscard]] bool has_data() const;

  /// Fills `out` with little-endian elements, starting at the row-major position `first`. The elements may
  /// be damaged until verify() has returned. Throws ErrorKind::bad_request for a range outside the tensor.
  void read(std::int64_t first, std::span<std::byte> out) const;
  /// Checks the stored CRC of every storage behind the tensor, and reads only what read() has not.
  /// Throws ErrorKind::corrupt if a CRC is wrong.
  void verify() const;
  /// Reads and verifies all elements. It holds them in memory, so use it for small tensors.
  [[nodiscard]] std::string read_all() const;

  /// Whether both tensors are the same elements of the same storage, as tied weights are. Empty tensors are
  /// never tied.
  [[nodiscard]] bool is_tied_to(const Tensor& other) const;

 private:
  std::shared_ptr<const Source> source_;
};

/// The size of the blocks of a weight matrix that share one scale.
struct BlockSize {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace ckpt
