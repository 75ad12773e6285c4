#include <algorithm>
#include <functional>
#include <unordered_set>

#include "ckpt/roles.hpp"
#include "ckpt/torch.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/name_lookup.hpp"
#include "pytorch/roles.hpp"

namespace ckpt::torch {
namespace {

using ::torch::nn::Module;

std::string name_under(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + '.' + name;
}

/// Visits parents first, and a shared module under each of its paths. The root's path is empty.
void for_each_module(const Module& module, const std::string& path,
                     const std::function<void(const Module&, const std::string&)>& visit) {
  visit(module, path);
  for (const auto& child : module.named_children()) {
    for_each_module(*child.value(), name_under(path, child.key()), visit);
  }
}

/// Python's batch norm treats a state dict of version 1 as one from before `num_batches_tracked`.
std::int64_t version_of(const Module& module) {
  return module.named_buffers(/*recurse=*/false).contains("num_batches_tracked") ? 2 : 1;
}

const Tensor& plain_tensor(Value saved) {
  if (!saved.is(Kind::tensor) || !saved.tensor().has_data() || !saved.tensor_object().quantizer.is_none()) {
    unsupported("the saved value is not a plain tensor with data, so it cannot be loaded");
  }
  return saved.tensor();
}

void require_shape(const Shape& saved, const at::Tensor& own) {
  if (saved != own.sizes().vec())
    bad_request("the shape is {} in the checkpoint, but {} in the model", shape_text(saved),
                shape_text(own.sizes().vec()));
}

/// False for a resized tensor that may be skipped. Throws for any other that cannot be loaded.
bool is_to_be_loaded(const Tensor& saved, const at::Tensor& own, const LoadOptions& options) {
  if (options.read_shard) return true;
  if (!options.strict && saved.shape() != own.sizes().vec()) return false;
  require_shape(saved.shape(), own);
  saved.verify();
  return true;
}

}  // namespace

std::vector<NamedTorchTensor> named_weights(const Module& module) {
  std::vector<NamedTorchTensor> weights;
  for_each_module(module, "", [&](const Module& one, const std::string& path) {
    for (const auto& tensors :
         {one.named_parameters(/*recurse=*/false), one.named_buffers(/*recurse=*/false)}) {
      for (const auto& item : tensors) weights.push_back({name_under(path, item.key()), item.value()});
    }
  });
  return weights;
}

LoadReport load_weights(Module& module, const Checkpoint& checkpoint, const LoadOptions& options) {
  return in_file(checkpoint.origin.name, [&] {
    Tree scratch;
    const Value saved = state_dict_of(scratch, choose_weights(checkpoint.root, options.averaged));
    Names keys = keys_of(saved);
    std::erase(keys, std::string(average_counter(keys)));
    const std::vector<NamedTorchTensor> weights = named_weights(module);
    Names own_names;
    std::ranges::transform(weights, std::back_inserter(own_names), &NamedTorchTensor::name);
    const NameLookup lookup(own_names, keys);

    LoadReport report;
    std::vector<std::pair<at::Tensor, NamedTensor>> copies;
    std::unordered_set<const void*> covered;  // tied weights need only one of their keys
    for (const std::string& key : keys) {
      const std::optional<std::size_t> index = lookup.find(key);
      if (!index) {
        report.unexpected.push_back(key);
        continue;
      }
      const at::Tensor& own = weights[*index].tensor;
      covered.insert(own.unsafeGetTensorImpl());
      if (in_tensor(key, [&] { return is_to_be_loaded(plain_tensor(saved.at(key)), own, options); })) {
        copies.push_back({own, {key, saved.at(key).tensor()}});
      } else {
        report.resized.push_back(key);
      }
    }
    const bool may_predate_counters = saved.dict().attributes.get("_metadata").is_none();
    for (const auto& [name, tensor] : weights) {
      if (covered.contains(tensor.unsafeGetTensorImpl()) ||
          (may_predate_counters && name.ends_with("num_batches_tracked")))
        continue;
      report.missing.push_back(name);
    }
    if (options.strict && (!report.missing.empty() || !report.unexpected.empty())) {
      const auto listed = [](const Names& names) { return names.empty() ? "none" : list_some(names); };
      bad_request("the checkpoint's keys do not fit the model; missing: {}; unexpected: {}",
                  listed(report.missing), listed(report.unexpected));
    }
    for (const auto& [own, named] : copies) {
      in_tensor(named.name, [&] {
        const at::Tensor values =
            options.read_shard ? options.read_shard(named.tensor, own) : to_torch(named.tensor);
        require_shape(values.sizes().vec(), own);
        own.detach().copy_(values);
      });
    }
    return report;
  });
}

Value state_dict(Tree& tree, const Module& module) {
  const Value weights = tree.ordered_dict();
  std::unordered_map<const void*, Tensor> converted;
  for (const auto& [name, tensor] : named_weights(module)) {
    tree.set(
        weights, name,
        tree.tensor(converted.try_emplace(tensor.unsafeGetTensorImpl(), from_torch(tensor)).first->second));
  }
  const Value metadata = tree.ordered_dict();
  for_each_module(module, "", [&](const Module& one, const std::string& path) {
    const Value entry = tree.dict();
    tree.set(entry, "version", Value::integer(version_of(one)));
    tree.set(metadata, path, entry);
  });
  weights.dict().attributes = tree.dict();
  tree.set(weights.dict().attributes, "_metadata", metadata);
  return weights;
}

}  // namespace ckpt::torch
