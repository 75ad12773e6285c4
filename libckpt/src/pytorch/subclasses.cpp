#include "pytorch/subclasses.hpp"

namespace ckpt {
namespace {

/// The attribute that holds the weight; empty if the class is no training wrapper.
std::string_view wrapped_attribute(const Global& type) {
  if (!type.module.starts_with("torchao.") && !type.module.starts_with("float8_experimental.")) return {};
  if (type.name.starts_with("WeightWith") && type.name.ends_with("Float8CastTensor")) return "_tensor";
  const bool is_wrapper =
      type.name.ends_with("TrainingWeightWrapperTensor") || type.name == "ScaledGroupedMMTensor" ||
      type.name == "Int8MixedPrecisionTrainingLinearWeight" || type.name == "BitNetTrainingLinearWeight";
  return is_wrapper ? "_data" : "";
}

}  // namespace

bool is_tensor_subclass(Value value) {
  if (!value.is(Kind::object) || !value.object().callable.is_global("torch._tensor._rebuild_from_type_v2"))
    return false;
  const std::vector<Value>& arguments = value.object().arguments.items();
  return arguments.size() == 4 && arguments[1].is(Kind::global);
}

std::string subclass_name(Value tensor) {
  const Object& object = tensor.object();
  return (is_tensor_subclass(tensor) ? object.arguments.at(1) : object.callable).global().qualified_name;
}

Value without_training_wrapper(Value value) {
  if (!is_tensor_subclass(value)) return value;
  const Value arguments = value.object().arguments;
  const std::string_view attribute = wrapped_attribute(arguments.at(1).global());
  const Value weight = attribute.empty() ? Value() : arguments.at(3).get(attribute);
  return weight.is(Kind::tensor) ? weight : value;
}

}  // namespace ckpt
