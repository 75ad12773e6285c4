// One universal folder for all stages. Stages 1 and 2 and stage 3 look for the same things in different
// places, so it has both.
#include "formats/torch/writer.hpp"

#include <algorithm>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/deepspeed/files.hpp"
#include "formats/run_parts.hpp"
#include "formats/torch/rebuild.hpp"
#include "tensor/pieces.hpp"
#include "tree/paths.hpp"

namespace ckpt::deepspeed {
namespace {

// The release whose loader this layout was tried with. The loader accepts any version.
constexpr std::string_view kVersion = "0.19.6";

std::set<std::string> state_keys(const Slot& slot) {
  std::set<std::string> keys;
  if (slot.state.is_none()) return keys;
  for (const auto& [key, value] : slot.state.dict()) {
    if (!value.is_none()) keys.insert(key_text(key));
  }
  return keys;
}

void require_file_name(const std::string& name) {
  if (name.empty() || name == "." || name == ".." ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
    unsupported(
        "DeepSpeed names files after parameters and their optimizer state, but \"{}\" is not a valid file "
        "name",
        name);
}

class UniversalWriter {
 public:
  explicit UniversalWriter(Checkpoint& checkpoint)
      : checkpoint_(checkpoint),
        tree_(checkpoint.tree),
        step_(training_step(checkpoint.root).value_or(0)),
        folder_{.sources = list_tensors(checkpoint.root)},
        parts_(split_run(checkpoint, "DeepSpeed")) {}

  FolderPlan plan() {
    const bool has_optimizer = !parts_.groups.empty();
    const Value model_states = tree_.dict();
    tree_.set(model_states, "module", parts_.weights);
    if (has_optimizer) tree_.set(model_states, "param_shapes", add_optimizer());
    add_counters_and_rest(model_states);
    add_file(model_file_name(0), model_states);
    if (has_optimizer) folder_.files.back().alias = in_tag(rank_file_name(0, 0, "model"));
    folder_.add_text(has_optimizer ? "latest_universal" : "latest", kWrittenTag);
    return std::move(folder_);
  }

 private:
  static std::string in_tag(std::string_view name) { return fmt::format("{}/{}", kWrittenTag, name); }

  void add_file(std::string_view name, Value content, std::string_view label = {}) {
    folder_.files.push_back({in_tag(name), plan_torch_zip(content, true, label)});
  }

  /// Returns the `param_shapes`.
  Value add_optimizer() {
    leave_out_stateless_slots();
    if (const std::size_t empty =
            std::erase_if(parts_.groups, [](const Group& group) { return group.slots.empty(); });
        empty > 0)
      checkpoint_.warn(
          fmt::format("left out {} with nothing to train; build the new optimizer without such groups",
                      counted(empty, "parameter group")));
    const Value shapes = tree_.list();
    const Value groups = tree_.list();
    const Value steps = tree_.dict();
    for (const Group& group : parts_.groups) {
      const Value settings =
          groups.items().emplace_back(group.settings.is_none() ? tree_.dict() : tree_.copy(group.settings));

      const Value buffer = Value::integer(std::ssize(shapes.items()));
      tree_.set(settings, "params", tree_.list({buffer}));
      shapes.items().push_back(add_parameters(group));
      if (const Value step = group.slots.front().state.get("step"); !step.is_none()) {
        steps.dict().set(buffer, tree_.dict());
        tree_.set(*steps.dict().find(buffer), "step", step_tensor(step));
      }
    }
    warn_of_stage_3();
    const Value inner = tree_.dict();
    tree_.set(inner, "state", steps);
    tree_.set(inner, "param_groups", groups);
    const Value shared = tree_.dict();
    tree_.set(shared, "ds_version", tree_.string(kVersion));
    tree_.set(shared, "param_groups", groups);
    tree_.set(shared, "optimizer_state_dict", inner);
    add_file("zero/optimizer_state.pt", shared);
    return shapes;
  }

  /// DeepSpeed drops frozen parameters from their groups.
  void leave_out_stateless_slots() {
    const auto has_state = [](const Slot& slot) { return !state_keys(slot).empty(); };
    if (std::ranges::none_of(parts_.groups,
                             [&](const Group& group) { return std::ranges::any_of(group.slots, has_state); }))
      return;
    Names stateless;
    for (Group& group : parts_.groups) {
      const auto rest = std::ranges::stable_partition(group.slots, has_state);
      std::ranges::transform(rest, std::back_inserter(stateless), &Slot::name);
      group.slots.erase(rest.begin(), rest.end());
    }
    if (!stateless.empty())
      checkpoint_.warn(
          "these parameters have no optimizer state, so DeepSpeed can load them only if they are frozen: " +
          list_some(stateless));
  }

  Value add_parameters(const Group& group) {
    const Value shapes = tree_.ordered_dict();
    const Slot& first = group.slots.front();
    for (const Slot& slot : group.slots) {
      require_file_name(slot.name);
      if (state_keys(slot) != state_keys(first) || step_of(slot.state) != step_of(first.state)) {
        unsupported(remedies_for_unfit_optimizer(),
                    "parameters \"{}\" and \"{}\" differ in their step count or kind of optimizer state, but "
                    "DeepSpeed needs both to be the same within a parameter group",
                    first.name, slot.name);
      }
      tree_.set(shapes, slot.name,
                tree_.call(tree_.global("torch", "Size"), {shape_value(tree_, *slot.shape)}));
      add_shaped(slot, "fp32", parts_.weights.at(slot.name));
      for (const std::string& key : state_keys(slot)) {
        if (key == "step") {
          add_file(fmt::format("zero/{}/step.pt", slot.name), step_tensor(slot.state.at(key)));
        } else {
          add_shaped(slot, key, slot.state.at(key));
        }
      }
    }
    return shapes;
  }

  void add_shaped(const Slot& slot, const std::string& key, Value value) {
    require_file_name(key);
    if (!value.is(Kind::tensor) || value.tensor().shape() != slot.shape)
      unsupported(remedies_for_unfit_optimizer(),
                  "the optimizer state {} of \"{}\" does not have the parameter's shape, so DeepSpeed cannot "
                  "partition it",
                  key, slot.name);
    const Tensor& tensor = value.tensor();
    const Value content = tree_.dict();
    // The loader needs row-major strides, and in stages 1 and 2 at least one dimension.
    tree_.set(content, "param",
              tree_.tensor(reshaped(tensor, tensor.shape().empty() ? Shape{1} : tensor.shape())));
    add_file(fmt::format("zero/{}/{}.pt", slot.name, key), content, slot.name);
  }

  Value step_tensor(Value step) {
    if (step.is(Kind::tensor)) return own_copy(tree_, step);
    std::string bytes(sizeof(float), '\0');
    store(bytes.data(), static_cast<float>(step.as_real()));
    return tree_.tensor(Tensor::from_bytes(DType::float32, {}, std::move(bytes)));
  }

  void warn_of_stage_3() {
    const std::set<std::string> adam = {"exp_avg", "exp_avg_sq", "step"};
    std::set<std::optional<std::int64_t>> steps;
    bool is_adam = true;
    for (const Group& group : parts_.groups) {
      steps.insert(step_of(group.slots.front().state));
      is_adam = is_adam && state_keys(group.slots.front()) == adam;
    }
    if (!is_adam)
      checkpoint_.warn("ZeRO stage 3 loads only the state of Adam without amsgrad; resume with stage 1 or 2");
    if (steps.size() > 1)
      checkpoint_.warn(
          "the parameter groups have different step counts, but ZeRO stage 3 gives them all the first "
          "group's; resume with stage 1 or 2");
  }

  void add_counters_and_rest(Value states) {
    const auto saved_or = [&](std::string_view key, Value fallback) {
      tree_.set(states, key, parts_.rest.get(key).is_none() ? fallback : parts_.rest.at(key));
    };
    tree_.set(states, "dp_world_size", Value::integer(1));
    tree_.set(states, "mp_world_size", Value::integer(1));
    saved_or("global_steps", Value::integer(step_));
    saved_or("skipped_steps", Value::integer(0));
    saved_or("lr_scheduler", parts_.rest.get("scheduler"));
    for (const auto& [key, value] : parts_.rest.dict()) {
      if (is_layout_key(key.text())) {
        checkpoint_.warn(fmt::format(
            "DeepSpeed reserves the key \"{0}\", so that entry is now \"client_{0}\"", key.text()));
        tree_.set(states, "client_" + key.text(), value);
      } else if (!states.dict().contains(key.text())) {
        states.dict().set(key, value);
      }
    }
  }

  Checkpoint& checkpoint_;
  Tree& tree_;
  std::int64_t step_;
  FolderPlan folder_;
  RunParts parts_;
};

}  // namespace
}  // namespace ckpt::deepspeed

ckpt::FolderPlan ckpt::plan_universal_folder(Checkpoint& checkpoint) {
  return deepspeed::UniversalWriter(checkpoint).plan();
}
