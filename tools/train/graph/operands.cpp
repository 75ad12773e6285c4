#include "graph/operands.hpp"

#include <array>

#include <ATen/Functions.h>
#include <ATen/ScalarOps.h>

#include "ckpt/torch.hpp"

namespace trainer {
namespace {

struct OperandValue {
  const Frame& frame;

  c10::IValue operator()(const auto& plain) const { return plain; }
  c10::IValue operator()(std::monostate /*none*/) const { return {}; }
  c10::IValue operator()(std::complex<double> number) const { return c10::complex<double>(number); }
  c10::IValue operator()(ckpt::DType dtype) const { return scalar_type_of(dtype); }
  c10::IValue operator()(ckpt::pt2::AnyDevice /*device*/) const { return at::Device(at::kCPU); }
  c10::IValue operator()(ckpt::pt2::DenseLayout /*layout*/) const { return at::kStrided; }
  c10::IValue operator()(Variable variable) const { return frame.at(variable); }

  c10::IValue operator()(ckpt::pt2::MemoryFormat format) const {
    using Format = at::MemoryFormat;
    return std::array{Format::Contiguous, Format::ChannelsLast, Format::ChannelsLast3d, Format::Preserve}.at(
        static_cast<std::size_t>(format));
  }

  c10::IValue operator()(const ckpt::pt2::Operand::List& items) const {
    c10::impl::GenericList list(c10::AnyType::get());
    for (const ckpt::pt2::Operand& item : items) list.push_back(std::visit(*this, item.value));
    return list;
  }
};

c10::IValue as_type(const c10::IValue& value, const c10::TypePtr& type, std::size_t list_size) {
  if (const auto optional = type->cast<c10::OptionalType>())
    return value.isNone() ? value : as_type(value, optional->getElementType(), list_size);
  if (const auto list = type->cast<c10::ListType>()) {
    c10::impl::GenericList items(list->getElementType());
    for (const c10::IValue& item : value.isList() ? value.toListRef().vec() : Values(list_size, value))
      items.push_back(as_type(item, list->getElementType(), 1));
    return items;
  }
  if (!value.isScalar()) return value;
  // A wrapped number does not widen the dtype of the result.
  if (type->kind() == c10::TypeKind::TensorType) return at::native::wrapped_scalar_tensor(value.toScalar());
  if (type->kind() == c10::TypeKind::FloatType) return value.toScalar().toDouble();
  return type->kind() == c10::TypeKind::BoolType ? c10::IValue(value.toScalar().toBool()) : value;
}

}  // namespace

at::ScalarType scalar_type_of(ckpt::DType dtype) {
  return ckpt::torch::to_torch(ckpt::Tensor::from_bytes(dtype, {0}, {})).scalar_type();
}

at::Tensor example_of(const ckpt::pt2::Input& input) {
  const ckpt::Tensor& example = input.example;
  return example.has_data() ? ckpt::torch::to_torch(example)
                            : at::ones(example.shape(), scalar_type_of(example.dtype()));
}

c10::IValue value_of(const ckpt::pt2::Operand& operand, const Frame& frame) {
  return std::visit(OperandValue{frame}, operand.value);
}

c10::IValue as_argument(const c10::IValue& value, const c10::Argument& formal) {
  if (formal.name() == "pin_memory") return false;
  return as_type(value, formal.type(), static_cast<std::size_t>(formal.N().value_or(1)));
}

}  // namespace trainer
