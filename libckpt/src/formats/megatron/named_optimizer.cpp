#include "formats/megatron/named_optimizer.hpp"

#include <algorithm>
#include <map>

#include "architectures/name_rules.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/megatron/saved_state.hpp"
#include "formats/megatron/unstacking.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/roles.hpp"
#include "tensor/views.hpp"
#include "tree/scalar.hpp"

namespace ckpt::megatron {
namespace {

/// `fully_sharded_model_space` stores a grid of flattened pieces: [pieces along each axis..., piece size].
Tensor in_shape(const Tensor& stored, const Shape& shape) {
  if (stored.shape() == shape) return stored;
  const std::size_t axes = shape.size();
  if (stored.shape().size() != axes + 1 || stored.numel() != element_count(shape) || stored.numel() == 0)
    corrupt("its shape, {}, does not fit its parameter's, {}", shape_text(stored.shape()), shape_text(shape));
  Shape grid_of_pieces(stored.shape().begin(), stored.shape().end() - 1);
  std::vector<std::size_t> order;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    grid_of_pieces.push_back(shape[axis] / grid_of_pieces[axis]);
    order.insert(order.end(), {axis, axes + axis});
  }
  return viewed_as(permuted(viewed_as(stored, grid_of_pieces), order), shape);
}

/// A model with experts has a chain of optimizers, which are keyed by their positions.
std::vector<Value> chained_optimizers(Value saved) {
  if (saved.is_sequence()) return saved.items();
  if (saved.mapping() == nullptr) return {};
  if (saved.dict().find(Value::integer(0)) == nullptr) return {saved};
  std::vector<Value> chain;
  for (const auto& [position, optimizer] : saved.dict()) chain.push_back(optimizer);
  return chain;
}

/// The saved groups list no parameters, but they say which kind of parameter they are for.
Group& group_for(Groups& groups, const std::string& name, const Tensor& weight,
                 const SavedArguments& arguments) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  const bool decays =
      (weight.shape().size() > 1 && !name.ends_with(".bias")) ||
      (arguments.is_on("apply_wd_to_qk_layernorm") && (has("q_layernorm.") || has("k_layernorm.")));
  std::vector<Group*> candidates;
  for (Group& group : groups) candidates.push_back(&group);
  for (const auto& [setting, is_on] :
       {std::pair("wd_mult", decays),
        {"is_expert_parallel", has(".experts.")},
        {"is_decoupled_lr", has("word_embeddings.") || has("output_layer.")}}) {
    const auto has_setting = [key = setting](const Group& group) {
      return SavedArguments(group.settings).is_on(key);
    };
    if (std::ranges::any_of(groups, has_setting) && !std::ranges::all_of(groups, has_setting))
      std::erase_if(candidates,
                    [&, wanted = is_on](const Group* group) { return has_setting(*group) != wanted; });
  }
  if (candidates.size() != 1)
    unsupported({{Action::weights_only, "to get the weights"}},
                "the optimizer's parameter groups do not show which of them {} belongs to", name);
  return *candidates.front();
}

class OptimizerReader {
 public:
  OptimizerReader(Value common, Value model, Tree& tree)
      : arguments_(common.get("args")),
        chain_(chained_optimizers(common.get("optimizer"))),
        model_(model),
        tree_(tree) {}

  Value read(Value stored) {
    for (const auto& [key, value] : stored.dict()) {
      if (is_training_state_key(key.text()) && key.text().find("optimizer.") != std::string::npos)
        in_tensor(key.text(), [&, &name = key.text(), entry = value] { add(name, entry, stored); });
    }
    if (states_.empty() && chain_.empty()) return {};

    Groups groups = saved_groups();
    const Value masters = tree_.ordered_dict();
    for (const auto& [key, weight] : model_.dict()) {
      const std::string& name = key.text();
      if (masters_.contains(name) && !is_floating_point(masters_.at(name).dtype()))
        unsupported({{Action::weights_only, "to get the weights"}},
                    "the optimizer saved only the low bits of its master weights (store_param_remainders)");
      if (masters_.contains(name) && masters_.at(name).dtype() != weight.tensor().dtype())
        masters.dict().set(key, tree_.tensor(masters_.at(name)));
      if (!states_.contains(name) && !masters_.contains(name)) continue;
      Group& group = group_for(groups, name, weight.tensor(), arguments_);
      group.slots.push_back({name, state_of(name, group)});
    }
    const Value optimizer = tree_.dict();
    write_groups(tree_, optimizer, groups, KeyedBy::name);
    if (!masters.dict().empty()) tree_.set(optimizer, "master_weights", masters);
    if (!chain_.empty() && !chain_.front().get("grad_scaler").is_none())
      tree_.set(optimizer, "grad_scaler", chain_.front().get("grad_scaler"));
    return optimizer;
  }

 private:
  void add(const std::string& key, Value value, Value stored) {
    const std::optional<Names> parts = match_pattern("*optimizer.state.*.*", key);
    if (!parts || !value.is(Kind::tensor)) refuse_unnamed_optimizer("flat buckets");
    const std::string& slot = (*parts)[1];
    const std::string& parameter = (*parts)[2];
    if (!stored.get(parameter).is(Kind::tensor)) corrupt("the model has no {}", parameter);
    for (const auto& [name, tensor] :
         unstacked(parameter, in_shape(value.tensor(), stored.at(parameter).tensor().shape()), arguments_))
      slot == "param" || slot == "fp32_param" ? masters_.emplace(name, tensor)
                                              : states_[name].emplace(slot, tensor);
  }

  [[nodiscard]] Groups saved_groups() const {
    Groups groups;
    for (const Value optimizer : chain_) {
      const Value listed = optimizer.get("optimizer").get("param_groups");
      if (!listed.is_sequence()) continue;
      for (const Value settings : listed.items()) groups.push_back({settings});
    }
    if (groups.empty()) groups.emplace_back();
    return groups;
  }

  Value state_of(const std::string& name, const Group& group) {
    if (!states_.contains(name)) return {};
    const Value state = tree_.dict();
    Value step = group.settings.get("step");
    if (step.is_none() && !chain_.empty())
      step = chain_.front().get("optimizer").get("state").get("common_step");
    if (const std::optional<double> count = scalar_of(step)) {
      std::string bytes(sizeof(float), '\0');
      store(bytes.data(), static_cast<float>(*count));
      tree_.set(state, "step", tree_.tensor(Tensor::from_bytes(DType::float32, {}, std::move(bytes))));
    }
    for (const auto& [slot, tensor] : states_.at(name)) tree_.set(state, slot, tree_.tensor(tensor));
    return state;
  }

  SavedArguments arguments_;
  std::vector<Value> chain_;
  Value model_;
  Tree& tree_;
  std::map<std::string, TensorMap> states_;
  TensorMap masters_;
};

}  // namespace

Value named_optimizer(Value stored, Value common, Value model, Tree& tree) {
  for (const std::string& key : keys_of(stored)) {
    if (key.find("optimizer.distributed.") != std::string::npos) refuse_unnamed_optimizer("flat buckets");
  }
  return OptimizerReader(common, model, tree).read(stored);
}

}  // namespace ckpt::megatron
