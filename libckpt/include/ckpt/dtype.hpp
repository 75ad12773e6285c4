// The element types of tensors. These functions never throw, and may be called from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ckpt {

/// PyTorch's dtypes, under PyTorch's names. `boolean` is torch.bool.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
  float8_e4m3fn,
  float8_e4m3fnuz,
  float8_e5m2,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  float4_e2m1fn_x2,
  qint8,
  quint8,
  qint32,
  quint4x2,
  quint2x4,
  bits8,
  bits16,
  bits1x8,
  bits2x4,
  bits4x2,
};

/// Returns PyTorch's name without "torch.", such as "bfloat16" or "bool".
[[nodiscard]] std::string_view dtype_name(DType dtype);
/// Returns the dtype for which dtype_name() gives `name`, or nullopt if there is none.
[[nodiscard]] std::optional<DType> dtype_from_name(std::string_view name);

/// Returns the size of one element in bytes.
[[nodiscard]] std::size_t element_size(DType dtype);

/// Returns true if each element is one real floating-point number. It is false for complex dtypes, and for
/// float4_e2m1fn_x2, which packs two numbers into an element.
[[nodiscard]] bool is_floating_point(DType dtype);
[[nodiscard]] bool is_complex(DType dtype);

}  // namespace ckpt
