#include "formats/megatron/saved_state.hpp"

#include "base/fail.hpp"
#include "formats/folder.hpp"

namespace ckpt::megatron {

ParallelSizes::ParallelSizes(const SavedArguments& arguments)
    : tensor(arguments.size_of("tensor_model_parallel_size")
                 .value_or(arguments.size_of("model_parallel_size").value_or(1))),
      pipeline(arguments.size_of("pipeline_model_parallel_size").value_or(1)),
      virtual_pipeline(arguments.size_of("virtual_pipeline_model_parallel_size").value_or(1)),
      expert(arguments.size_of("expert_model_parallel_size").value_or(1)) {}

std::string ParallelSizes::describe(std::string_view layout) const {
  std::string text =
      fmt::format("Megatron {} (tensor parallel {}, pipeline parallel {}", layout, tensor, pipeline);
  if (virtual_pipeline > 1) text += fmt::format(" with {} virtual stages", virtual_pipeline);
  if (expert > 1) text += fmt::format(", expert parallel {}", expert);
  return text + ')';
}

bool has_local_modules(const SavedArguments& arguments) {
  return arguments.get("transformer_impl").is_string("local");
}

void set_root(Value model, Value optimizer, Value saved, Checkpoint& out) {
  out.root = out.tree.dict();
  out.tree.set(out.root, "model", model);
  if (!optimizer.is_none()) out.tree.set(out.root, "optimizer", optimizer);
  if (saved.is_none()) return;
  for (const auto& [key, value] : saved.dict()) {
    const std::string& name = key.text();
    if (name != "model" && !match_numbers(name, "model#") && name != "optimizer" && name != "rng_state" &&
        name != "rerun_state_machine")
      out.root.dict().set(key, value);
  }
  out.tree.set(out.root, kConsolidatedKey, Value::boolean(true));
}

void refuse_unnamed_optimizer(std::string_view form) {
  unsupported(
      {{Action::weights_only, "to get the weights"}},
      "the optimizer state is saved as {}, which does not say what belongs to which parameter (Megatron "
      "names it in a torch_dist save with dist_ckpt_optim_fully_reshardable)",
      form);
}

}  // namespace ckpt::megatron
