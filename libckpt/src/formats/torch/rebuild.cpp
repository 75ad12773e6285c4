#include "formats/torch/rebuild.hpp"

#include <algorithm>
#include <array>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/limits.hpp"
#include "pytorch/numpy.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

struct StorageClass {
  std::string_view name;
  DType dtype;
};

constexpr auto kStorageClasses = std::to_array<StorageClass>({
    {"FloatStorage", DType::float32},
    {"BFloat16Storage", DType::bfloat16},
    {"HalfStorage", DType::float16},
    {"DoubleStorage", DType::float64},
    {"LongStorage", DType::int64},
    {"IntStorage", DType::int32},
    {"ShortStorage", DType::int16},
    {"CharStorage", DType::int8},
    {"ByteStorage", DType::uint8},
    {"BoolStorage", DType::boolean},
    {"ComplexFloatStorage", DType::complex64},
    {"ComplexDoubleStorage", DType::complex128},
    {"QInt8Storage", DType::qint8},
    {"QUInt8Storage", DType::quint8},
    {"QInt32Storage", DType::qint32},
    {"QUInt4x2Storage", DType::quint4x2},
    {"QUInt2x4Storage", DType::quint2x4},
});

using Arguments = std::vector<Value>;

bool is_untyped(Value storage_class) {
  return storage_class.global().name.ends_with("UntypedStorage");
}

std::optional<DType> known_dtype(Value value) {
  return value.is(Kind::global) && value.global().module == "torch" ? dtype_from_name(value.global().name)
                                                                    : std::nullopt;
}

bool has_no_hooks(Value hooks) {
  return hooks.is_none() || (hooks.is(Kind::dict) && hooks.dict().empty());
}

/// From (storage, offset, size, stride) and the optional dict of lazy flags.
std::optional<TensorObject> view_of(const Arguments& arguments, std::optional<DType> reinterpret,
                                    Value flags) {
  if (!arguments[0].is(Kind::storage)) return std::nullopt;
  const TensorObject& storage = arguments[0].tensor_object();
  const DType dtype = reinterpret.value_or(storage.tensor.dtype());
  View view = *view_of(storage.tensor);
  if (view.offset != 0 && dtype != storage.tensor.dtype()) return std::nullopt;
  view.offset = checked_add(view.offset, arguments[1].as_integer());
  view.strides = shape_from(arguments[3]);
  if (!flags.is_none()) {
    for (const auto& [name, is_set] : flags.dict()) {
      if (!name.is_string("conj") && !name.is_string("neg")) return std::nullopt;
      (name.is_string("conj") ? view.conjugated : view.negated) = is_set.as_bool();
    }
  }
  return TensorObject{.tensor = strided_tensor(dtype, shape_from(arguments[2]), std::move(view)),
                      .device = storage.device};
}

std::optional<TensorObject> with_gradient(std::optional<TensorObject> tensor, Value requires_grad,
                                          Value hooks) {
  if (!tensor || !has_no_hooks(hooks)) return std::nullopt;
  tensor->requires_grad = requires_grad.as_bool();
  return tensor;
}

std::optional<TensorObject> parameter(const Arguments& arguments) {
  if (!arguments[0].is(Kind::tensor) || !arguments[0].tensor_object().python_class.is_none())
    return std::nullopt;
  TensorObject tensor = arguments[0].tensor_object();
  tensor.parameter = true;
  if (arguments.size() > 3) tensor.attributes = arguments[3];
  return with_gradient(tensor, arguments[1], arguments[2]);
}

std::optional<TensorObject> quantized(const Arguments& arguments) {
  if (!arguments[0].is(Kind::storage)) return std::nullopt;
  // These pack several elements into a byte, so their shape is no view of the storage.
  const DType dtype = arguments[0].tensor().dtype();
  if (dtype == DType::quint4x2 || dtype == DType::quint2x4) return std::nullopt;
  std::optional<TensorObject> tensor = with_gradient(view_of(arguments, {}, {}), arguments[5], arguments[6]);
  if (tensor) tensor->quantizer = arguments[4];
  return tensor;
}

/// From (CPU tensor or NumPy array, dtype, device, requires_grad).
std::optional<TensorObject> on_other_device(Tree& tree, const Arguments& arguments) {
  const Value copy = from_numpy(tree, arguments[0]).value_or(arguments[0]);
  const std::optional<DType> dtype = known_dtype(arguments[1]);
  if (!copy.is(Kind::tensor) || !dtype || !arguments[2].is(Kind::string)) return std::nullopt;
  Tensor tensor = copy.tensor();
  if (tensor.dtype() == DType::float32 && dtype == DType::bfloat16) {  // which NumPy lacks
    std::string narrow(tensor.byte_size() / 2, '\0');
    convert(DType::float32, bytes_of(tensor.read_all()), *dtype, writable_bytes_of(narrow));
    tensor = Tensor::from_bytes(*dtype, tensor.shape(), std::move(narrow));
  }
  if (tensor.dtype() != dtype) return std::nullopt;
  return TensorObject{.tensor = tensor,
                      .device = arguments[2].text(),
                      .requires_grad = arguments[3].as_bool(),
                      .saved_through_cpu = true};
}

std::optional<TensorObject> rebuild_plain(Tree& tree, Value callable, const Arguments& arguments) {
  if (!callable.is(Kind::global) || callable.global().module != "torch._utils") return std::nullopt;
  const auto is = [&](std::string_view name, std::size_t fewest, std::size_t most) {
    return callable.global().name == name && arguments.size() >= fewest && arguments.size() <= most;
  };
  const auto optional = [&](std::size_t index) {
    return index < arguments.size() ? arguments[index] : Value();
  };
  if (is("_rebuild_tensor_v2", 6, 7)) {
    return with_gradient(view_of(arguments, {}, optional(6)), arguments[4], arguments[5]);
  }
  if (is("_rebuild_tensor_v3", 7, 8) && known_dtype(arguments[6])) {
    return with_gradient(view_of(arguments, known_dtype(arguments[6]), optional(7)), arguments[4],
                         arguments[5]);
  }
  if (is("_rebuild_tensor", 4, 4)) return view_of(arguments, {}, {});
  if (is("_rebuild_parameter", 3, 3) || is("_rebuild_parameter_with_state", 4, 4))
    return parameter(arguments);
  if (is("_rebuild_device_tensor_from_cpu_tensor", 4, 4) || is("_rebuild_device_tensor_from_numpy", 4, 4))
    return on_other_device(tree, arguments);
  if (is("_rebuild_qtensor", 7, 7)) return quantized(arguments);
  if (is("_rebuild_meta_tensor_no_storage", 4, 4) && known_dtype(arguments[0])) {
    return TensorObject{
        .tensor = Tensor::meta(dtype_from(arguments[0]), shape_from(arguments[1]), shape_from(arguments[2])),
        .device = "meta",
        .requires_grad = arguments[3].as_bool()};
  }
  return std::nullopt;
}

std::optional<TensorObject> rebuild(Tree& tree, Value callable, const Arguments& arguments) {
  if (!callable.is_global("torch._tensor._rebuild_from_type_v2"))
    return rebuild_plain(tree, callable, arguments);
  if (arguments.size() != 4 || !arguments[2].is(Kind::tuple)) return std::nullopt;
  std::optional<TensorObject> tensor = rebuild_plain(tree, arguments[0], arguments[2].items());
  if (!tensor || tensor->parameter) return std::nullopt;
  tensor->python_class = arguments[1];
  tensor->attributes = arguments[3];
  return tensor;
}

}  // namespace

Shape shape_from(Value value) {
  if (value.is(Kind::object) && value.object().callable.is_global("torch.Size")) {
    value = value.object().arguments.at(0);
  }
  require_within(&Limits::rank, value.items().size(), "a tensor's number of dimensions");
  Shape shape;
  shape.reserve(value.items().size());
  for (const Value size : value.items()) shape.push_back(size.as_integer());
  return shape;
}

Value shape_value(Tree& tree, const Shape& shape) {
  std::vector<Value> sizes;
  sizes.reserve(shape.size());
  for (const std::int64_t size : shape) sizes.push_back(Value::integer(size));
  return tree.tuple(std::move(sizes));
}

DType dtype_from(Value value) {
  const std::optional<DType> dtype = known_dtype(value);
  if (!dtype) unsupported("the dtype {} is unknown", repr(value));
  return *dtype;
}

DType storage_dtype(Value storage_class) {
  if (is_untyped(storage_class)) return DType::uint8;
  for (const StorageClass& known : kStorageClasses) {
    if (known.name == storage_class.global().name) return known.dtype;
  }
  unsupported("the storage class {} is unknown", repr(storage_class));
}

Value storage_value(Tree& tree, Value storage_class, View elements, std::int64_t count, std::string device) {
  elements.strides = {1};
  return tree.storage({.tensor = strided_tensor(storage_dtype(storage_class), {count}, std::move(elements)),
                       .device = std::move(device),
                       .untyped = is_untyped(storage_class)});
}

PickleHooks tensor_hooks(Tree& tree, std::function<Value(Value)> persistent_load) {
  return {.persistent_load = std::move(persistent_load),
          .interpret = [&tree](Value callable, Value arguments) {
            std::optional<TensorObject> tensor = rebuild(tree, callable, arguments.items());
            return tensor ? std::optional(tree.tensor(std::move(*tensor))) : std::nullopt;
          }};
}

std::optional<std::string_view> storage_class_name(DType dtype) {
  const auto* const found = std::ranges::find(kStorageClasses, dtype, &StorageClass::dtype);
  return found != kStorageClasses.end() ? std::optional(found->name) : std::nullopt;
}

}  // namespace ckpt
