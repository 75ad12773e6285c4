#include "ckpt/diff.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "ckpt/roles.hpp"

#include "base/fail.hpp"
#include "ops/compare_tensors.hpp"
#include "ops/globs.hpp"
#include "pytorch/names.hpp"
#include "pytorch/quantization.hpp"
#include "pytorch/roles.hpp"
#include "tensor/oversized.hpp"

namespace ckpt {
namespace {

/// A dict from the path of each set of weights to its state dict.
Value all_weights(const Checkpoint& checkpoint, Tree& scratch) {
  const Value all = scratch.dict();
  for (const Part& part : find_parts(checkpoint.root)) {
    if (part.role != Role::optimizer)
      scratch.set(all, part.path,
                  in_file(checkpoint.origin.name, [&] { return state_dict_of(scratch, part); }));
  }
  return all;
}

/// If both checkpoints have several sets of weights, the sets are paired by path. Otherwise only the two
/// models are compared.
std::pair<Value, Value> weights_of(const Checkpoint& first, const Checkpoint& second, Tree& scratch) {
  const std::pair all(all_weights(first, scratch), all_weights(second, scratch));
  if (all.first.dict().size() > 1 && all.second.dict().size() > 1) return all;
  const auto model = [](const Checkpoint& checkpoint, Value sets) {
    return sets.at(in_file(checkpoint.origin.name, [&] { return choose_weights(checkpoint.root); }).path);
  };
  return {model(first, all.first), model(second, all.second)};
}

/// The module under which a tensor is reported: its key up to the first number, as in "encoder.layers.3", or
/// else the key without its last segment.
std::string module_of(const std::string& path, const Names& optimizers) {
  for (const std::string& optimizer : optimizers) {
    if (optimizer.empty() || path.starts_with(optimizer + '/')) return optimizer;
  }
  const std::size_t key_start = path.rfind('/') + 1;
  std::size_t end = key_start;
  bool numbered = false;
  for_each_module_segment(std::string_view(path).substr(key_start), [&](std::string_view segment) {
    if (!numbered) end += segment.size() + 1;
    numbered = numbered || segment.find_first_not_of("0123456789") == std::string_view::npos;
  });
  return end == key_start ? path : path.substr(0, end - 1);
}

std::vector<ModuleChange> by_module(Value root, std::span<const TensorPair> pairs,
                                    std::span<const TensorChange> changes) {
  Names optimizers;
  for (const Part& part : find_parts(root, Role::optimizer)) optimizers.push_back(part.path);
  std::vector<ModuleChange> modules;
  std::unordered_map<std::string, std::size_t> positions;
  for (std::size_t index = 0; index < pairs.size(); ++index) {
    const auto [position, is_new] =
        positions.emplace(module_of(pairs[index].first.name, optimizers), modules.size());
    if (is_new) modules.push_back({.path = position->first});
    ModuleChange& module = modules[position->second];
    ++module.tensors;
    if (changes[index].changed == 0) continue;
    ++module.changed_tensors;
    module.change.add(changes[index]);
  }
  return modules;
}

}  // namespace

double TensorChange::relative_l2() const {
  return squared_difference == 0 ? 0 : std::sqrt(squared_difference / squared_first);
}

void TensorChange::add(const TensorChange& other) {
  elements += other.elements;
  changed += other.changed;
  new_nans += other.new_nans;
  new_infinities += other.new_infinities;
  max_absolute = std::max(max_absolute, other.max_absolute);
  max_relative = std::max(max_relative, other.max_relative);
  squared_difference += other.squared_difference;
  squared_first += other.squared_first;
}

std::string_view difference_name(Difference::Kind kind) {
  switch (kind) {
    case Difference::Kind::only_in_first: return "only-in-first";
    case Difference::Kind::only_in_second: return "only-in-second";
    case Difference::Kind::prefix: return "prefix";
    case Difference::Kind::type: return "type";
    case Difference::Kind::dtype: return "dtype";
    case Difference::Kind::shape: return "shape";
    case Difference::Kind::value: return "value";
    case Difference::Kind::elements: return "elements";
  }
  return "unknown";
}

DiffReport diff(const Checkpoint& first, const Checkpoint& second, const DiffOptions& options) {
  if (!(options.rtol >= 0) || !(options.atol >= 0)) bad_request("a tolerance cannot be negative");
  Tree scratch;
  const auto [first_root, second_root] =
      options.weights_only ? weights_of(first, second, scratch) : std::pair(first.root, second.root);
  const std::array roots = {first_root, second_root};
  DiffOptions fitted = options;
  fitted.filter = fitted_to(roots, options.filter);
  TreeComparison trees = compare_trees(first_root, second_root, fitted);
  if (!options.filter.empty() && trees.values_compared == 0 && trees.differences.empty()) {
    bad_request({{Action::inspect, "to see the paths"}},
                "the include and exclude globs leave nothing to compare");
  }
  require_all_matched(unmatched_globs(fitted.filter, roots, /*enters_objects=*/true));
  if (options.rtol > 0 || options.atol > 0) {
    const Quantization quantization(first_root);
    for (TensorPair& pair : trees.tensors) pair.is_packed = quantization.is_packed(pair.first.tensor);
  }
  // Views with the same strides repeat the same elements.
  for (auto& [one, other, is_packed] : trees.tensors) {
    if (!is_oversized(one.tensor) || !is_oversized(other.tensor) ||
        one.tensor.strides() != other.tensor.strides())
      continue;
    const std::pair once(distinct_elements(one.tensor), distinct_elements(other.tensor));
    if (once.first.shape() == once.second.shape()) std::tie(one.tensor, other.tensor) = once;
  }
  DiffReport report{.differences = std::move(trees.differences)};
  if (options.stop_at_first && !report.same()) return report;

  const std::vector<TensorChange> changes = compare_tensors(trees.tensors, options);
  std::vector<std::size_t> changed;
  for (std::size_t index = 0; index < changes.size(); ++index) {
    if (changes[index].changed > 0) changed.push_back(index);
  }
  std::ranges::stable_sort(changed, std::greater(), [&](std::size_t index) {
    const double size = changes[index].relative_l2();
    return std::tuple(changes[index].new_nans > 0, changes[index].new_infinities > 0,
                      std::isnan(size) ? HUGE_VAL : size);
  });
  for (const std::size_t index : changed) {
    report.differences.push_back({.kind = Difference::Kind::elements,
                                  .path = trees.tensors[index].first.name,
                                  .change = changes[index]});
  }
  report.modules = by_module(first_root, trees.tensors, changes);

  for (std::size_t index = 0; auto& [one, other, is_packed] : trees.tensors)
    report.tensors.push_back({std::move(one.name), one.tensor, other.tensor, changes[index++]});
  return report;
}

}  // namespace ckpt
