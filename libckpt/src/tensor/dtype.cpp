#include "ckpt/dtype.hpp"

#include <algorithm>
#include <array>

namespace ckpt {
namespace {

struct Facts {
  DType dtype;
  std::string_view name;
  std::size_t size;
};

constexpr auto kFacts = std::to_array<Facts>({
    {DType::boolean, "bool", 1},
    {DType::uint8, "uint8", 1},
    {DType::uint16, "uint16", 2},
    {DType::uint32, "uint32", 4},
    {DType::uint64, "uint64", 8},
    {DType::int8, "int8", 1},
    {DType::int16, "int16", 2},
    {DType::int32, "int32", 4},
    {DType::int64, "int64", 8},
    {DType::float16, "float16", 2},
    {DType::bfloat16, "bfloat16", 2},
    {DType::float32, "float32", 4},
    {DType::float64, "float64", 8},
    {DType::complex32, "complex32", 4},
    {DType::complex64, "complex64", 8},
    {DType::complex128, "complex128", 16},
    {DType::float8_e4m3fn, "float8_e4m3fn", 1},
    {DType::float8_e4m3fnuz, "float8_e4m3fnuz", 1},
    {DType::float8_e5m2, "float8_e5m2", 1},
    {DType::float8_e5m2fnuz, "float8_e5m2fnuz", 1},
    {DType::float8_e8m0fnu, "float8_e8m0fnu", 1},
    {DType::float4_e2m1fn_x2, "float4_e2m1fn_x2", 1},
    {DType::qint8, "qint8", 1},
    {DType::quint8, "quint8", 1},
    {DType::qint32, "qint32", 4},
    {DType::quint4x2, "quint4x2", 1},
    {DType::quint2x4, "quint2x4", 1},
    {DType::bits8, "bits8", 1},
    {DType::bits16, "bits16", 2},
    {DType::bits1x8, "bits1x8", 1},
    {DType::bits2x4, "bits2x4", 1},
    {DType::bits4x2, "bits4x2", 1},
});

static_assert(std::ranges::is_sorted(kFacts, {}, &Facts::dtype) &&
                  kFacts.size() == static_cast<std::size_t>(kFacts.back().dtype) + 1,
              "the table is indexed by DType");

}  // namespace

std::string_view dtype_name(DType dtype) {
  return kFacts[static_cast<std::size_t>(dtype)].name;
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (const Facts& facts : kFacts) {
    if (facts.name == name) return facts.dtype;
  }
  return std::nullopt;
}

std::size_t element_size(DType dtype) {
  return kFacts[static_cast<std::size_t>(dtype)].size;
}

bool is_floating_point(DType dtype) {
  return (dtype >= DType::float16 && dtype <= DType::float64) ||
         (dtype >= DType::float8_e4m3fn && dtype <= DType::float8_e8m0fnu);
}

bool is_complex(DType dtype) {
  return dtype >= DType::complex32 && dtype <= DType::complex128;
}

}  // namespace ckpt
