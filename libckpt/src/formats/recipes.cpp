#include "formats/recipes.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/text.hpp"
#include "codecs/json.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "pytorch/globals.hpp"
#include "pytorch/optimizer_state.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kDcpImports = R"(import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
)";

constexpr std::string_view kDcpWeights = R"(weights, _ = get_state_dict(root, [])
dcp.load({model}, checkpoint_id=folder)
root.load_state_dict(weights)
)";

// The settings come first, since they decide which state a new optimizer makes room for.
constexpr std::string_view kDcp = R"(key, saved_groups = {optimizer}, [{groups}]
entries = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
names = []
for index, group in zip(saved_groups, [group for group in optimizer.param_groups if group["params"]], strict=True):
    start = f"{{key}}.param_groups.{{index}}."
    own = {{start + name: value for name, value in group.items() if name != "params"}}
    saved = {{entry: own.get(entry) for entry in entries if entry.startswith(start)}}
    dcp.load(saved, checkpoint_id=folder)
    names.append(saved.pop(start + "params"))
    group.update({{entry.removeprefix(start): value for entry, value in saved.items()}})
weights, state = get_state_dict(root, optimizer)
for saved, own in zip(names, [group["params"] for group in state["param_groups"] if group["params"]]):
    assert set(saved) <= set(own), "the optimizer has other groups than were saved"
dcp.load({model}, checkpoint_id=folder)
dcp.load({{key: {{"state": state["state"]}}}}, checkpoint_id=folder)
set_state_dict(root, optimizer, model_state_dict=weights, optim_state_dict=state)
)";

constexpr std::string_view kDeepSpeedWeights =
    R"(saved = torch.load(f"{{folder}}/{0}/mp_rank_00_model_states.pt", mmap=True, weights_only=False)
model.load_state_dict(saved["module"])  # before deepspeed.initialize
)";

constexpr std::string_view kDeepSpeed =
    R"(saved = torch.load(f"{{folder}}/{0}/mp_rank_00_model_states.pt", mmap=True, weights_only=False)
held = getattr(engine.optimizer, "bit16_groups", None) or [g["params"] for g in engine.optimizer.trainable_param_groups]
names = [{{engine.param_names[parameter] for parameter in group}} for group in held]
assert names == [set(group) for group in saved["param_shapes"]], "the optimizer has other groups than were saved"
engine.load_checkpoint(folder)  # the config needs "checkpoint": {{"load_universal": true}}
for name, tensor in engine.module.state_dict(keep_vars=True).items():  # buffers and frozen parameters
    if not any(name in trained for trained in saved["param_shapes"]):
        with deepspeed.zero.GatheredParameters([tensor], modifier_rank=0):
            tensor.data.copy_(saved["module"][name])
groups = torch.load(f"{{folder}}/{0}/zero/optimizer_state.pt", weights_only=False)["param_groups"]
for group, settings in zip(engine.optimizer.optimizer.param_groups, groups, strict=True):
    group.update(settings, params=group["params"])  # stage 3 gives all the first group's settings
for parameter, state in engine.optimizer.optimizer.state.items():  # and lets them share one step count
    device = parameter.device if any(group.get("fused") or group.get("capturable") for group in groups) else "cpu"
    state.update({{key: value.to(device, copy=True) for key, value in state.items() if key == "step"}})
if getattr(engine.optimizer, "dynamic_loss_scale", False):  # fp16
    vars(engine.optimizer.loss_scaler).update(saved.get("loss_scaler", {{}}))
)";

constexpr std::string_view kZero =
    R"(model.load_state_dict(torch.load(f"{{folder}}/model.pt", weights_only={is_plain})["model"])  # {which}
names = {{parameter: name for name, parameter in model.named_parameters()}}
with open(f"{{folder}}/deal.json") as file:  # other groups would be partitioned differently
    assert json.load(file)["groups"] == [[names[p] for p in group["params"]] for group in optimizer.param_groups]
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

/// The first state dict under a customary key, or else the first of all. Says so if there is a choice.
std::optional<Part> model_to_load(Checkpoint& checkpoint) {
  std::vector<Part> models = find_parts(checkpoint.root, Role::weights);
  if (models.empty()) return std::nullopt;
  std::ranges::stable_partition(
      models, [](const Part& part) { return part.path == "model" || part.path == "state_dict"; });
  if (models.size() > 1) {
    Names paths;
    for (const Part& model : models) paths.push_back(path_text(model.path));
    checkpoint.warn(fmt::format("the checkpoint has several models ({}), and the resume recipe loads only {}",
                                list_some(paths), paths.front()));
  }
  return models.front();
}

std::string dcp_loading_lines(Checkpoint& checkpoint) {
  const std::vector<Part> optimizers = find_parts(checkpoint.root, Role::optimizer);
  const std::optional<Part> model = model_to_load(checkpoint);
  if (!model) return "dcp.load(state, checkpoint_id=folder)\n";
  // get_state_dict hides the name that DDP adds, but not a container's.
  const std::string root =
      has_module_prefix(*model)
          ? "root = torch.nn.ModuleDict({\"module\": model})  # the saved keys start with module.\n"
          : "root = model\n";
  const std::string weights =
      model->path.empty() ? "weights" : fmt::format("{{{}: weights}}", dcp_key(model->path));
  const bool has_groups = !optimizers.empty() && is_optimizer_state(optimizers.front().value);
  for (const Part& other : optimizers | std::views::drop(has_groups ? 1 : 0)) {
    checkpoint.warn(
        fmt::format("the output contains {}, but the resume recipe does not load it{}", path_text(other.path),
                    is_optimizer_state(other.value) ? "" : "; it needs flatten_optimizer_state_dict=True"));
  }
  if (!has_groups) return root + fmt::format(kDcpWeights, fmt::arg("model", weights));
  std::vector<std::size_t> filled;
  for (std::size_t index = 0; const Group& group : read_groups(optimizers.front().value)) {
    if (!group.slots.empty()) filled.push_back(index);
    ++index;
  }
  return root + fmt::format(kDcp, fmt::arg("model", weights),
                            fmt::arg("optimizer", dcp_key(optimizers.front().path)),
                            fmt::arg("groups", fmt::to_string(fmt::join(filled, ", "))));
}

std::string folder_line(const std::string& folder) {
  return fmt::format("folder = {}\n", quoted_for_python(folder));
}

}  // namespace

std::string dcp_recipe(Checkpoint& checkpoint, const std::string& folder) {
  return std::string(kDcpImports) + folder_line(folder) + dcp_loading_lines(checkpoint);
}

std::string deepspeed_recipe(Checkpoint& checkpoint, const std::string& folder) {
  const bool has_optimizer = !find_parts(checkpoint.root, Role::optimizer).empty();
  return folder_line(folder) +
         (has_optimizer ? fmt::format(kDeepSpeed, kWrittenTag) : fmt::format(kDeepSpeedWeights, kWrittenTag));
}

std::string zero_recipe(Checkpoint& checkpoint, const std::string& folder) {
  const bool is_wrapped = std::ranges::any_of(find_parts(checkpoint.root, Role::weights), has_module_prefix);
  return "import json\n" + folder_line(folder) +
         fmt::format(kZero, fmt::arg("is_plain", refused_globals(checkpoint.root).empty() ? "True" : "False"),
                     fmt::arg("which", is_wrapped ? "with its DDP wrapper" : "without a DDP wrapper"));
}

}  // namespace ckpt
