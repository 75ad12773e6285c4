#include "pytorch/modules.hpp"

#include <algorithm>
#include <ranges>

#include "base/fail.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kDeepestModule = 200;
// Shared submodules count once per name, so a few lines of pickle could claim any number.
constexpr std::size_t kMostModules = 10'000'000;

/// Quantized modules keep their weights outside their parameters and buffers.
bool is_quantized_module(Value module) {
  const Value type = module.object().callable;
  return !module.get("_packed_params").is_none() ||
         (type.is(Kind::global) && type.global().module.starts_with("torch.") &&
          type.global().module.find(".quantized.") != std::string::npos);
}

void add_own_weights(Tree& tree, Value out, Value module, const std::string& prefix) {
  const Value transient = module.get("_non_persistent_buffers_set");
  for (const Value holder : {module.get("_parameters"), module.get("_buffers")}) {
    if (holder.is_none()) continue;
    for (auto [key, value] : holder.dict()) {
      const auto is_key = [&key](Value name) { return name.is_string(key.text()); };
      if (value.is_none() || (transient.is(Kind::set) && std::ranges::any_of(transient.items(), is_key)))
        continue;
      if (value.is(Kind::tensor)) {
        const TensorObject& saved = value.tensor_object();
        value = tree.tensor({.tensor = saved.tensor, .device = saved.device, .quantizer = saved.quantizer});
      }
      tree.set(out, prefix + key.text(), value);
    }
  }
}

}  // namespace

bool is_module(Value value) {
  return value.is(Kind::object) && value.get("_parameters").is(Kind::dict) &&
         value.get("_modules").is(Kind::dict);
}

void require_modules_end(std::size_t depth, std::size_t visited) {
  if (depth > kDeepestModule || visited > kMostModules)
    unsupported("the pickled module contains itself, or has more than {} levels or {} submodules",
                kDeepestModule, kMostModules);
}

Value module_state_dict(Tree& tree, Value module) {
  const Value weights = tree.ordered_dict();
  struct Pending {
    Value module;
    std::string prefix;
    std::size_t depth;
  };
  std::vector<Pending> pending = {{module, "", 0}};
  for (std::size_t visited = 0; !pending.empty(); ++visited) {
    const Pending next = std::move(pending.back());
    pending.pop_back();
    require_modules_end(next.depth, visited);
    if (!is_module(next.module) || is_quantized_module(next.module)) {
      unsupported(
          "module \"{}\" is pickled in a custom form whose weights cannot be read; save its state_dict() "
          "from PyTorch",
          next.prefix.substr(0, next.prefix.size() - 1));
    }
    add_own_weights(tree, weights, next.module, next.prefix);
    const Dict& submodules = next.module.at("_modules").dict();
    for (const auto& [name, child] : std::views::reverse(submodules)) {
      if (!child.is_none()) pending.push_back({child, next.prefix + name.text() + '.', next.depth + 1});
    }
  }
  return weights;
}

}  // namespace ckpt
