#include <algorithm>
#include <unordered_map>

#include <ATen/Parallel.h>

#include "ckpt/roles.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "engine/dataset.hpp"
#include "engine/fit.hpp"
#include "engine/precise_bn.hpp"
#include "ops/cast.hpp"
#include "pytorch/names.hpp"
#include "run.hpp"

namespace trainer {
namespace {

/// Copies these buffers of the model into the state dict, under its keys and in its dtypes.
void store_buffers(ckpt::Tree& tree, ckpt::Value weights, const Model& model,
                   const std::vector<std::string>& names) {
  const auto buffers = model.named_buffers();
  const ckpt::Unwrapping bare{.leading_modules = std::string::npos, .inner_modules = true};
  std::unordered_map<std::string, at::Tensor> by_bare_name;
  for (const std::string& name : names) by_bare_name.emplace(bare(name), buffers[name]);
  for (const std::string& key : ckpt::keys_of(weights)) {
    const auto found = by_bare_name.find(bare(key));
    if (found == by_bare_name.end()) continue;
    ckpt::TensorObject saved = weights.at(key).tensor_object();
    const ckpt::Tensor values = ckpt::torch::from_torch(found->second);
    saved.tensor = ckpt::is_floating_point(saved.tensor.dtype()) && ckpt::is_floating_point(values.dtype())
                       ? ckpt::cast_tensor(values, saved.tensor.dtype())
                       : values;
    tree.set(weights, key, tree.tensor(std::move(saved)));
  }
}

}  // namespace

BatchNormReport update_batch_norm(ckpt::Checkpoint& checkpoint, const BatchNormUpdate& update) {
  if (update.threads) at::set_num_threads(static_cast<int>(*update.threads));
  const ModelConfig config{.exported = update.model};
  const std::shared_ptr<Model> model = make_model(config);
  const ckpt::Part weights = ckpt::in_file(checkpoint.origin.name, [&] {
    ckpt::Part part = ckpt::choose_weights(checkpoint.root, update.averaged);
    if (!part.is_state_dict())
      ckpt::unsupported({{ckpt::Action::weights_only, "to get its state dict"}},
                        "the model is a whole pickled module, whose buffers cannot be replaced");
    // The output keeps its keys, so only a copy loses its wrappers.
    ckpt::Checkpoint copy;
    copy.root = copy.tree.copy(part.value);
    std::ignore = fit_keys(copy, *model, config);
    ckpt::torch::load_weights(*model, copy);
    return part;
  });

  const Group alone{Rendezvous()};
  const Dataset data({.source = StoredTensors{.path = update.data}}, config, update.batch_size, alone,
                     Dataset::Purpose::training);
  for (const std::int64_t size : data.batch_sizes()) update.model->require_batch_of(size);
  BatchNormReport report{.batches = data.batches()};
  model->generator.set_current_seed(0);
  const std::vector<std::string> names =
      recompute_batch_norm(*model, report.batches, [&](std::int64_t index) {
        const Batch batch = data.batch(index);
        report.samples += batch.samples;
        std::ignore = model->forward(batch.inputs);
      });

  const auto buffers = model->named_buffers();
  for (const std::string& name : names) {
    if (name.ends_with("running_var")) ++report.layers;
    if (!buffers[name].isfinite().all().item<bool>())
      usage_error("\"{}\" came out as NaN or infinity; check the data and the weights", name);
  }
  if (names.empty())
    usage_error("{}: the model has no batch norm layer in train mode, so there is nothing to update",
                update.model->name());
  const auto is_layer = [](const std::string& name) { return name.ends_with("running_var"); };
  if (const auto layers = static_cast<std::size_t>(std::ranges::count_if(buffers.keys(), is_layer));
      layers > report.layers)
    checkpoint.warn(
        fmt::format("{} of the {} layers with running statistics keep them, since the graph has them in eval "
                    "mode or does not use them as batch norm",
                    layers - report.layers, layers));
  store_buffers(checkpoint.tree, weights.value, *model, names);
  return report;
}

}  // namespace trainer
