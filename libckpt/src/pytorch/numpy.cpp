#include "pytorch/numpy.hpp"

#include <algorithm>
#include <array>

#include "ckpt/error.hpp"
#include "ckpt/io.hpp"

#include "base/bytes.hpp"
#include "io/limits.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"
#include "tree/texts.hpp"

namespace ckpt {
namespace {

constexpr auto kTypeCodes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::boolean},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"c8", DType::complex64},
    {"c16", DType::complex128},
});

/// `dtype` is the object numpy.dtype(code, ...), whose state has the byte order.
std::optional<Tensor> tensor_from(Value dtype, Shape shape, bool column_major, Value bytes) {
  const auto* code = std::ranges::find(kTypeCodes, dtype.object().arguments.at(std::size_t{0}).text(),
                                       &std::pair<std::string_view, DType>::first);
  if (code == kTypeCodes.end()) return std::nullopt;
  Shape strides = contiguous_strides(column_major ? Shape(shape.rbegin(), shape.rend()) : shape);
  if (column_major) std::ranges::reverse(strides);
  return strided_tensor(code->second, std::move(shape),
                        {.storage = std::make_shared<Storage>(text_as_source(bytes)),
                         .strides = std::move(strides),
                         .big_endian = dtype.object().state.value_or(Value()).at(1).is_string(">")});
}

Shape shape_of(Value tuple) {
  require_within(&Limits::rank, tuple.items().size(), "an array's number of dimensions");
  Shape shape;
  std::ranges::transform(tuple.items(), std::back_inserter(shape), &Value::as_integer);
  return shape;
}

std::optional<Value> number_from(const Tensor& scalar) {
  const DType dtype = scalar.dtype();
  if (dtype == DType::int64 || dtype == DType::uint64) {
    const auto integer = load<std::int64_t>(scalar.read_all().data());
    return dtype == DType::uint64 && integer < 0 ? std::nullopt : std::optional(Value::integer(integer));
  }
  if (is_complex(dtype)) return std::nullopt;
  const double number = peek(scalar, 0, 1).front();
  if (is_floating_point(dtype)) return Value::real(number);
  return dtype == DType::boolean ? Value::boolean(number != 0)
                                 : Value::integer(static_cast<std::int64_t>(number));
}

std::optional<Value> rebuild(Tree& tree, const std::string& function, const Object& call) {
  std::optional<Tensor> tensor;
  if (function == "scalar") {  // (dtype, bytes)
    tensor = tensor_from(call.arguments.at(std::size_t{0}), {}, false, call.arguments.at(1));
    if (const std::optional<Value> number = tensor ? number_from(*tensor) : std::nullopt) return number;
  } else if (function == "_reconstruct" && call.state) {  // (version, shape, dtype, column-major, bytes)
    tensor = tensor_from(call.state->at(2), shape_of(call.state->at(1)), call.state->at(3).as_bool(),
                         call.state->at(4));
  } else if (function == "_frombuffer") {  // (bytes, dtype, shape, order)
    tensor = tensor_from(call.arguments.at(1), shape_of(call.arguments.at(2)),
                         call.arguments.at(3).is_string("F"), call.arguments.at(std::size_t{0}));
  }
  return tensor ? std::optional(tree.tensor(*tensor)) : std::nullopt;
}

}  // namespace

std::optional<Value> from_numpy(Tree& tree, Value value) {
  if (!value.is(Kind::object) || !value.object().callable.is(Kind::global)) return std::nullopt;
  const Global& function = value.object().callable.global();
  if (!function.module.starts_with("numpy.")) return std::nullopt;
  try {
    return rebuild(tree, function.name, value.object());
  } catch (const Error&) {
    return std::nullopt;  // an array of objects, or another form that holds no plain bytes
  }
}

}  // namespace ckpt
