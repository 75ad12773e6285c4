#include "workflows/recipes.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"

#include "codecs/json.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "model/optimizer_state.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kDcpImports = R"(import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
)";

constexpr std::string_view kDcpWeights = R"(weights, _ = get_state_dict(model, [])
dcp.load({model}, checkpoint_id=folder)
model.load_state_dict(weights)
)";

constexpr std::string_view kDcp = R"(weights, state = get_state_dict(model, optimizer)
dcp.load({model}, checkpoint_id=folder)
dcp.load({{{optimizer}: {{"state": state["state"]}}}}, checkpoint_id=folder)
lenient = dcp.DefaultLoadPlanner(allow_partial_load=True)  # other optimizers have other settings
dcp.load({{{optimizer}: {{"param_groups": state["param_groups"]}}}}, checkpoint_id=folder, planner=lenient)
set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
)";

constexpr std::string_view kDeepSpeedWeights =
    R"(saved = torch.load(f"{{folder}}/{0}/mp_rank_00_model_states.pt", mmap=True, weights_only=False)
model.load_state_dict(saved["module"])  # before deepspeed.initialize
)";

constexpr std::string_view kDeepSpeed =
    R"(engine.load_checkpoint(folder)  # the config needs "checkpoint": {{"load_universal": true}}
saved = torch.load(f"{{folder}}/{0}/mp_rank_00_model_states.pt", mmap=True, weights_only=False)
for name, tensor in engine.module.state_dict(keep_vars=True).items():  # buffers and frozen parameters
    if not any(name in trained for trained in saved["param_shapes"]):
        with deepspeed.zero.GatheredParameters([tensor], modifier_rank=0):
            tensor.data.copy_(saved["module"][name])
groups = torch.load(f"{{folder}}/{0}/zero/optimizer_state.pt", weights_only=False)["param_groups"]
for group, settings in zip(engine.optimizer.optimizer.param_groups, groups, strict=True):
    group.update(settings, params=group["params"])  # stage 3 gives all the first group's settings
for state in engine.optimizer.optimizer.state.values():  # and lets them share one step count
    state.update({{key: value.clone() for key, value in state.items() if key == "step"}})
)";

constexpr std::string_view kZero =
    R"(model.load_state_dict(torch.load(f"{{folder}}/model.pt")["model"])  # {which}
names = {{parameter: name for name, parameter in model.named_parameters()}}
with open(f"{{folder}}/deal.json") as deal:  # other groups would get another deal, and the wrong state
    assert json.load(deal)["groups"] == [[names[p] for p in group["params"]] for group in optimizer.param_groups]
rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
optimizer.optim.load_state_dict(torch.load(f"{{folder}}/optimizer-rank{{rank}}-of-{{ranks}}.pt"))
for group, own in zip(optimizer.param_groups, optimizer.optim.param_groups, strict=True):
    group.update(own, params=group["params"])
)";

std::string quoted_for_python(const std::string& text) {
  Tree tree;
  return to_json(tree.string(is_utf8(text) ? text : printable(text)));
}

/// DCP finds an entry by its keys joined with dots.
std::string dcp_key(std::string path) {
  std::ranges::replace(path, '/', '.');
  return quoted_for_python(path);
}

bool has_module_prefix(const Part& model) {
  return model.is_state_dict() && Unwrapping::of(keys_of(model.value)).leading_modules > 0;
}

std::string dcp_recipe(const Part& model, const Part* optimizer) {
  // get_state_dict hides the name that DDP adds, but not a container's.
  const std::string wrap =
      has_module_prefix(model)
          ? "model = torch.nn.ModuleDict({\"module\": model})  # the saved names start so\n"
          : "";
  const std::string weights =
      model.path.empty() ? "weights" : fmt::format("{{{}: weights}}", dcp_key(model.path));
  if (optimizer == nullptr || !is_optimizer_state(optimizer->value))
    return wrap + fmt::format(kDcpWeights, fmt::arg("model", weights));
  return wrap +
         fmt::format(kDcp, fmt::arg("model", weights), fmt::arg("optimizer", dcp_key(optimizer->path)));
}

}  // namespace

std::string load_recipe(const Checkpoint& checkpoint, const std::string& folder, ShardLayout layout) {
  const std::vector<Part> parts = find_parts(checkpoint.root);
  const auto first_of = [&](Role role) {
    const auto found = std::ranges::find(parts, role, &Part::role);
    return found == parts.end() ? nullptr : &*found;
  };
  const Part* model = first_of(Role::weights);
  const Part* optimizer = first_of(Role::optimizer);
  const std::string start = fmt::format("folder = {}\n", quoted_for_python(folder));
  switch (layout) {
    case ShardLayout::dcp:
      return std::string(kDcpImports) + start +
             (model == nullptr ? "dcp.load(state, checkpoint_id=folder)\n" : dcp_recipe(*model, optimizer));
    case ShardLayout::deepspeed:
      return start + (optimizer == nullptr ? fmt::format(kDeepSpeedWeights, kWrittenTag)
                                           : fmt::format(kDeepSpeed, kWrittenTag));
    case ShardLayout::zero:
      return "import json\n" + start +
             fmt::format(kZero, fmt::arg("which", model != nullptr && has_module_prefix(*model)
                                                      ? "with its DDP wrapper"
                                                      : "without a DDP wrapper"));
  }
  return {};
}

}  // namespace ckpt
