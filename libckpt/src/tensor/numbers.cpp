#include "tensor/numbers.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "base/bytes.hpp"
#include "base/vectorised.hpp"
#include "tensor/float_formats.hpp"
#include "tensor/one_nan.hpp"

namespace ckpt {
namespace {

template <typename T>
struct Native {
  using Bits = T;
  static constexpr T kOverflowsFrom = std::numeric_limits<T>::infinity();

  static T decode(T value) { return value; }
  static T encode(T value) { return value; }
};

/// Calls `use` with the format of a floating-point dtype that can be encoded, and says whether it is one.
template <typename Use>
bool with_target_format(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::float64: use(Native<double>()); break;
    case DType::float32: use(Native<float>()); break;
    case DType::float16: use(Float16()); break;
    case DType::bfloat16: use(BFloat16()); break;
    case DType::float8_e4m3fn: use(Float8E4M3()); break;
    case DType::float8_e4m3fnuz: use(Float8E4M3Fnuz()); break;
    case DType::float8_e5m2: use(Float8E5M2()); break;
    case DType::float8_e5m2fnuz: use(Float8E5M2Fnuz()); break;
    default: return false;
  }
  return true;
}

/// The same for every dtype that holds numbers; a complex one gives the format of its halves.
template <typename Use>
bool with_format(DType dtype, const Use& use) {
  switch (dtype) {
    case DType::boolean:
    case DType::quint8:
    case DType::uint8: use(Native<std::uint8_t>()); break;
    case DType::uint16: use(Native<std::uint16_t>()); break;
    case DType::uint32: use(Native<std::uint32_t>()); break;
    case DType::uint64: use(Native<std::uint64_t>()); break;
    case DType::qint8:
    case DType::int8: use(Native<std::int8_t>()); break;
    case DType::int16: use(Native<std::int16_t>()); break;
    case DType::qint32:
    case DType::int32: use(Native<std::int32_t>()); break;
    case DType::int64: use(Native<std::int64_t>()); break;
    case DType::complex32: use(Float16()); break;
    case DType::complex64: use(Native<float>()); break;
    case DType::complex128: use(Native<double>()); break;
    case DType::float8_e8m0fnu: use(Float8E8M0()); break;
    default: return with_target_format(dtype, use);
  }
  return true;
}

template <typename Number>
void decode_as(DType dtype, const std::byte* elements, std::span<Number> out) {
  with_format(dtype, [elements, out]<typename Format>(Format) {
    using Bits = Format::Bits;
    for (std::size_t i = 0; i < out.size(); ++i) {
      out[i] = static_cast<Number>(Format::decode(load<Bits>(elements + (i * sizeof(Bits)))));
    }
  });
}

/// Returns how many of the numbers are finite and too large.
template <bool UnifiesNans>
std::uint32_t encode(std::span<const float> numbers, DType dtype, std::byte* out) {
  std::uint32_t result = 0;
  with_target_format(dtype, [numbers, out, &result]<typename Format>(Format) {
    using Bits = Format::Bits;
    std::uint32_t too_large = 0;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const float number = UnifiesNans ? with_one_nan(numbers[i]) : numbers[i];
      store<Bits>(out + (i * sizeof(Bits)), Format::encode(number));
      const std::uint32_t magnitude = bits_of(number) & ~kFloatSign;
      too_large +=
          magnitude >= bits_of(static_cast<float>(Format::kOverflowsFrom)) && magnitude < kFloatInfinity ? 1U
                                                                                                         : 0U;
    }
    result = too_large;
  });
  return result;
}

std::uint32_t count_beyond_float(const std::byte* doubles, std::span<const float> narrowed) {
  std::uint32_t count = 0;
  for (std::size_t i = 0; i < narrowed.size(); ++i) {
    count += std::isinf(narrowed[i]) && std::isfinite(load<double>(doubles + (i * sizeof(double)))) ? 1U : 0U;
  }
  return count;
}

}  // namespace

bool is_numeric(DType dtype) {
  return with_format(dtype, [](auto) {});
}

bool is_cast_target(DType dtype) {
  return with_target_format(dtype, [](auto) {});
}

CKPT_VECTORISED void decode(DType dtype, std::span<const std::byte> elements, std::span<double> out) {
  decode_as(dtype, elements.data(), out);
}

CKPT_VECTORISED void decode(DType dtype, std::span<const std::byte> elements, std::span<float> out) {
  decode_as(dtype, elements.data(), out);
}

CKPT_VECTORISED std::uint64_t round_results(std::span<const float> numbers, DType to,
                                            std::span<std::byte> out) {
  return encode<true>(numbers, to, out.data());
}

// PyTorch goes through float32 too, so a double is rounded twice here as it is there.
CKPT_VECTORISED std::uint64_t convert(DType from, std::span<const std::byte> elements, DType to,
                                      std::span<std::byte> out) {
  if (from == to) {
    std::ranges::copy(elements, out.begin());
    return 0;
  }
  std::array<float, 2048> chunk;  // NOLINT(*-member-init): filled before each use
  const std::size_t from_width = element_size(from);
  const std::size_t to_width = element_size(to);
  const std::size_t count = elements.size() / from_width;
  std::uint64_t too_large = 0;
  for (std::size_t done = 0; done < count; done += chunk.size()) {
    const std::span numbers = std::span(chunk).first(std::min(chunk.size(), count - done));
    decode_as<float>(from, &elements[done * from_width], numbers);
    if (from == DType::float64) too_large += count_beyond_float(&elements[done * from_width], numbers);
    too_large += encode<false>(numbers, to, &out[done * to_width]);
  }
  return too_large;
}

std::span<const std::byte> as_float32(DType dtype, std::span<const std::byte> elements,
                                      std::span<float> scratch) {
  if (dtype == DType::float32) return elements;
  const std::span<float> numbers = scratch.first(elements.size() / element_size(dtype));
  decode(dtype, elements, numbers);
  return std::as_bytes(numbers);
}

CKPT_VECTORISED std::uint64_t multiply_out(DType from, std::span<const std::byte> codes,
                                           const ScaledRuns& runs, DType to, std::span<std::byte> out) {
  std::array<float, 2048> chunk;  // NOLINT(*-member-init): filled before each use
  const std::size_t from_width = element_size(from);
  const std::size_t to_width = element_size(to);
  const std::size_t count = codes.size() / from_width;
  std::size_t run = 0;
  std::size_t left_in_run = runs.length - runs.skipped;
  std::uint64_t too_large = 0;
  for (std::size_t done = 0; done < count; done += chunk.size()) {
    const std::span numbers = std::span(chunk).first(std::min(chunk.size(), count - done));
    decode_as<float>(from, &codes[done * from_width], numbers);
    for (std::span<float> rest = numbers; !rest.empty();) {
      if (left_in_run == 0) {
        ++run;
        left_in_run = runs.length;
      }
      const std::size_t length = std::min(left_in_run, rest.size());
      const float scale = runs.scales[run];
      const float zero_point = runs.zero_points.empty() ? 0 : runs.zero_points[run];
      for (float& number : rest.first(length)) number = with_one_nan((number - zero_point) * scale);
      rest = rest.subspan(length);
      left_in_run -= length;
    }
    too_large += encode<false>(numbers, to, &out[done * to_width]);
  }
  return too_large;
}

std::vector<double> peek(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  if (!tensor.has_data() || !is_numeric(tensor.dtype()) || is_complex(tensor.dtype())) return {};
  std::vector<double> numbers(static_cast<std::size_t>(std::min(count, tensor.numel() - first)));
  std::vector<std::byte> bytes(numbers.size() * element_size(tensor.dtype()));
  tensor.read(first, bytes);
  decode(tensor.dtype(), bytes, numbers);
  return numbers;
}

}  // namespace ckpt
