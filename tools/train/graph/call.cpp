#include "graph/call.hpp"

#include <algorithm>
#include <mutex>

#include <ATen/autocast_mode.h>

#include "formats/pt2/traits.hpp"
#include "graph/operands.hpp"
#include "graph/size_arithmetic.hpp"

namespace trainer {
namespace {

/// Applies a node's torch.no_grad() and torch.autocast() while it exists.
class RegionGuard {
 public:
  explicit RegionGuard(const ckpt::pt2::Region& region)
      : gradients_(at::GradMode::is_enabled() && region.has_gradients.value_or(true)) {
    if (!region.has_autocast) return;
    at::autocast::set_autocast_enabled(at::kCPU, *region.has_autocast);
    at::autocast::set_autocast_dtype(at::kCPU, scalar_type_of(region.autocast_dtype));
  }
  RegionGuard(const RegionGuard&) = delete;
  RegionGuard& operator=(const RegionGuard&) = delete;
  ~RegionGuard() {
    at::autocast::set_autocast_enabled(at::kCPU, had_autocast_);
    at::autocast::set_autocast_dtype(at::kCPU, outer_dtype_);
    // Outside of any autocast, nobody else drops the cached casts before the weights change.
    if (!had_autocast_) at::autocast::clear_cache();
  }

 private:
  at::AutoGradMode gradients_;
  bool had_autocast_ = at::autocast::is_autocast_enabled(at::kCPU);
  at::ScalarType outer_dtype_ = at::autocast::get_autocast_dtype(at::kCPU);
};

/// Most random operators can draw only from the global generator, so it borrows the model's state.
void call_with_generator(const c10::OperatorHandle& random, Values& stack, at::Generator& own) {
  static std::mutex one_replica_at_a_time;
  const std::scoped_lock lock(one_replica_at_a_time);
  at::Generator global = at::detail::getDefaultCPUGenerator();
  global.set_state(own.get_state());
  random.callBoxed(stack);
  own.set_state(global.get_state());
}

at::Tensor call_batch_norm(const Values& stack, Normalizer& normalizer) {
  const auto tensor = [&](std::size_t index) {
    return stack[index].isNone() ? at::Tensor() : stack[index].toTensor();
  };
  const BatchNormLayer layer{tensor(1), tensor(2),           tensor(3),
                             tensor(4), stack[6].toDouble(), stack[7].toDouble()};
  return normalizer.normalize(tensor(0), layer, stack[5].toBool());
}

void store(const ckpt::pt2::Operand& place, const c10::IValue& value, Frame& frame) {
  if (const auto* variable = place.as<Variable>()) frame.computed.insert_or_assign(*variable, value);
  const auto* places = place.as<ckpt::pt2::Operand::List>();
  if (places == nullptr) return;
  const c10::ArrayRef<c10::IValue> items = value.toListRef();
  TORCH_CHECK(items.size() == places->size(), "it returned ", items.size(),
              " tensors, but the graph expects ", places->size());
  for (std::size_t index = 0; index < items.size(); ++index) store((*places)[index], items[index], frame);
}

}  // namespace

const c10::IValue& Frame::at(Variable variable) const {
  const auto found = computed.find(variable);
  return found != computed.end() ? found->second : fixed->at(variable);
}

Call::Call(const ckpt::pt2::Node& node, bool counts_a_batch) : node_(&node), counts_a_batch_(counts_a_batch) {
  if (!node.is_aten) return;
  operator_ = c10::Dispatcher::singleton().findSchema({"aten::" + node.name, node.overload});
  if (!operator_)
    usage_error("the graph calls aten.{}.{}, which this LibTorch does not have", node.name,
                node.overload.empty() ? "default" : node.overload);
  match_arguments();
}

void Call::match_arguments() {
  const c10::FunctionSchema& schema = operator_->schema();
  for (const auto& [name, operand] : node_->arguments) {
    if (!schema.argumentIndexWithName(name))
      usage_error("the graph passes \"{}\" to aten.{}, which has no such argument in this LibTorch", name,
                  node_->name);
  }
  // These return their input when they have nothing to do, although their schemas do not say so.
  const bool may_return_input = node_->name.ends_with("dropout") || node_->name == "type_as";
  for (const c10::Argument& formal : schema.arguments()) {
    const auto given = std::ranges::find(node_->arguments, formal.name(), &ckpt::pt2::Node::Argument::name);
    if (given == node_->arguments.end() && !formal.default_value())
      usage_error("the graph calls aten.{} without its argument \"{}\"", node_->name, formal.name());
    if (formal.name() == ckpt::pt2::mode_argument(*node_)) mode_position_ = operands_.size();
    const auto* variable = node_->argument(formal.name()).as<Variable>();
    if (variable != nullptr && !viewed_ && (formal.alias_info() != nullptr || may_return_input)) {
      viewed_ = *variable;
      is_in_place_ = formal.alias_info() != nullptr && formal.alias_info()->isWrite();
    }
    operands_.push_back(given == node_->arguments.end() ? nullptr : &given->operand);
  }
}

Values Call::arguments(const Frame& frame) const {
  Values stack;
  if (!operator_) {
    for (const auto& [name, operand] : node_->arguments) stack.push_back(value_of(operand, frame));
    return stack;
  }
  for (std::size_t index = 0; const c10::Argument& formal : operator_->schema().arguments()) {
    const ckpt::pt2::Operand* operand = operands_[index++];
    stack.push_back(operand == nullptr ? formal.default_value().value()
                                       : as_argument(value_of(*operand, frame), formal));
  }
  if (mode_position_ && !frame.model->is_training()) {
    c10::IValue& mode = stack[*mode_position_];
    mode = mode.isBool() ? c10::IValue(false) : c10::IValue(0.0);
  }
  return stack;
}

void Call::dispatch(Values& stack, Model& model) const {
  if (!operator_) {
    stack = {compute_size(node_->name, stack)};
  } else if (node_->name == "batch_norm") {
    stack = {call_batch_norm(stack, model.normalizer)};
  } else if (counts_a_batch_ && !model.is_training()) {
    stack.resize(1);
  } else if (node_->name == "_assert_tensor_metadata") {
    // It would insist on the exporter's device, and on the dtypes of a run without autocast.
    stack.clear();
  } else if (operator_->hasTag(at::Tag::nondeterministic_seeded)) {
    call_with_generator(*operator_, stack, model.generator);
  } else {
    operator_->callBoxed(stack);
    // Leftovers of this process must not reach a checkpoint.
    if (node_->name.find("empty") != std::string::npos) stack.front().toTensor().zero_();
  }
}

void Call::run(Frame& frame) const {
  try {
    const RegionGuard guard(node_->region);
    Values stack = arguments(frame);
    dispatch(stack, *frame.model);
    for (std::size_t index = 0; index < node_->results.size(); ++index) {
      TORCH_CHECK(index < stack.size() || node_->results[index].variables().empty(),
                  "it returned fewer results than the graph expects");
      if (index < stack.size()) store(node_->results[index], stack[index], frame);
    }
  } catch (const c10::Error& error) {
    const std::string_view reason = error.what_without_backtrace();
    usage_error("the graph's call of {} failed: {}", node_->name, reason.substr(0, reason.find('\n')));
  }
}

std::vector<Variable> Call::reads() const {
  std::vector<Variable> all;
  for (const auto& [name, operand] : node_->arguments)
    std::ranges::copy(operand.variables(), std::back_inserter(all));
  return all;
}

std::vector<Variable> Call::results() const {
  return ckpt::pt2::Operand{node_->results}.variables();
}

bool Call::returns_tensors() const {
  return operator_ && std::ranges::any_of(operator_->schema().returns(), [](const c10::Argument& result) {
           return result.type()->kind() == c10::TypeKind::TensorType ||
                  result.type()->kind() == c10::TypeKind::ListType;
         });
}

}  // namespace trainer
