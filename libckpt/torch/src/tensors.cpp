#include <cstring>

#include <c10/core/ScalarType.h>

#include "ckpt/io.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "io/storage.hpp"

namespace ckpt::torch {
namespace {

constexpr auto kScalarTypes = std::to_array<std::pair<DType, at::ScalarType>>({
    {DType::boolean, at::kBool},
    {DType::uint8, at::kByte},
    {DType::uint16, at::kUInt16},
    {DType::uint32, at::kUInt32},
    {DType::uint64, at::kUInt64},
    {DType::int8, at::kChar},
    {DType::int16, at::kShort},
    {DType::int32, at::kInt},
    {DType::int64, at::kLong},
    {DType::float16, at::kHalf},
    {DType::bfloat16, at::kBFloat16},
    {DType::float32, at::kFloat},
    {DType::float64, at::kDouble},
    {DType::complex32, at::kComplexHalf},
    {DType::complex64, at::kComplexFloat},
    {DType::complex128, at::kComplexDouble},
    {DType::float8_e4m3fn, at::kFloat8_e4m3fn},
    {DType::float8_e4m3fnuz, at::kFloat8_e4m3fnuz},
    {DType::float8_e5m2, at::kFloat8_e5m2},
    {DType::float8_e5m2fnuz, at::kFloat8_e5m2fnuz},
    {DType::float8_e8m0fnu, at::kFloat8_e8m0fnu},
});

class TensorMemory final : public ByteSource {
 public:
  explicit TensorMemory(at::Tensor contiguous) : tensor_(std::move(contiguous)) {}

  [[nodiscard]] std::string name() const override { return "a LibTorch tensor"; }
  [[nodiscard]] std::uint64_t size() const override { return tensor_.nbytes(); }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    std::memcpy(out.data(), static_cast<const std::byte*>(tensor_.const_data_ptr()) + offset, out.size());
  }

  at::Tensor tensor_;
};

at::Tensor read_unverified(const Tensor& tensor) {
  const auto* type =
      std::ranges::find(kScalarTypes, tensor.dtype(), &std::pair<DType, at::ScalarType>::first);
  if (type == kScalarTypes.end())
    unsupported("a tensor of dtype {} cannot be converted to a LibTorch tensor", dtype_name(tensor.dtype()));
  if (!tensor.has_data()) unsupported("a meta tensor has no values");
  at::Tensor result = at::empty(tensor.shape(), type->second);
  tensor.read(0, {static_cast<std::byte*>(result.data_ptr()), result.nbytes()});
  return result;
}

}  // namespace

at::Tensor to_torch(const Tensor& tensor) {
  at::Tensor result = read_unverified(tensor);
  tensor.verify();
  return result;
}

at::Tensor read_rows(const Tensor& tensor, Rows rows) {
  return read_unverified(rows_of(tensor, rows));
}

Tensor from_torch(const at::Tensor& tensor) {
  const auto* type =
      std::ranges::find(kScalarTypes, tensor.scalar_type(), &std::pair<DType, at::ScalarType>::second);
  if (type == kScalarTypes.end() || tensor.layout() != at::kStrided)
    unsupported("only dense tensors whose dtype is neither quantized nor packed can be saved");
  const auto memory =
      std::make_shared<TensorMemory>(tensor.detach().cpu().resolve_conj().resolve_neg().contiguous());
  return Tensor::from_source(type->first, tensor.sizes().vec(), memory);
}

}  // namespace ckpt::torch
