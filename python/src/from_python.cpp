#include "from_python.hpp"

#include <limits>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/torch/rebuild.hpp"
#include "io/limits.hpp"
#include "io/locations.hpp"
#include "pytorch/numpy.hpp"
#include "tree/provenance.hpp"

namespace ckpt::python {
namespace {

/// Turns the stand-ins that the module gave out back into what they stand for.
std::optional<Value> original_of(Tree& tree, Value callable, Value arguments) {
  const std::vector<Value>& parts = arguments.items();
  if (callable.is_global("libckpt.Global")) return tree.global(parts.at(0).text(), parts.at(1).text());
  if (callable.is_global("libckpt.Record"))
    return tree.object({.construction = static_cast<Object::Construction>(parts.at(0).as_integer()),
                        .callable = parts.at(1),
                        .arguments = parts.at(2),
                        .keywords = parts.at(3),
                        .state_setter = parts.at(4)});
  if (callable.is_global("builtins.dict") && parts.empty()) return tree.dict();
  if (callable.is_global("builtins.list") && parts.empty()) return tree.list();
  if (callable.is_global("builtins.tuple") && parts.size() == 1 && parts[0].is(Kind::tuple)) return parts[0];
  return std::nullopt;
}

void add_inputs_of(Checkpoint& checkpoint, const std::vector<Node>& lazy_tensors, const Location& output) {
  std::set<const Checkpoint*> seen;
  for (const Node& node : lazy_tensors) {
    if (!seen.insert(node.owner.get()).second) continue;
    const std::optional<Location>& file = node.owner->provenance->replaceable_file;
    if (!file || !node.owner->origin.compression.empty() || !is_same_file(*file, output))
      add_inputs(checkpoint, *node.owner);
  }
}

}  // namespace

Checkpoint checkpoint_from(const Pickled& pickled, const Location& output) {
  Checkpoint checkpoint;
  Tree& tree = checkpoint.tree;
  std::vector<Value> lazy_tensors;
  for (const Node& node : pickled.lazy_tensors) lazy_tensors.push_back(tree.copy(node.value));

  // An id is the position of a lazy tensor, or (position of a storage, its class, its length, its device).
  const PickleHooks of_tensors = tensor_hooks(tree, [&](Value id) {
    if (id.is(Kind::integer)) return lazy_tensors.at(static_cast<std::size_t>(id.as_integer()));
    const Tensor& bytes = pickled.storages.at(static_cast<std::size_t>(id.items().at(0).as_integer())).tensor;
    return storage_value(tree, id.at(1), *view_of(bytes), id.at(2).as_integer(), id.at(3).text());
  });
  const PickleHooks hooks{of_tensors.persistent_load, [&](Value callable, Value arguments) {
                            const std::optional<Value> original = original_of(tree, callable, arguments);
                            return original ? original : of_tensors.interpret(callable, arguments);
                          }};
  // The limits guard against other people's files, and this pickle is the caller's own.
  constexpr std::uint64_t kAny = std::numeric_limits<std::int64_t>::max();
  const LimitScope scope(Limits{.pickle_bytes = kAny, .nodes = kAny});
  ByteReader in(pickled.pickle);
  checkpoint.root = read_pickle(in, tree, hooks);
  checkpoint.provenance->group_order = GroupOrder::user;
  add_inputs_of(checkpoint, pickled.lazy_tensors, output);
  return checkpoint;
}

void require_only_tensors(Checkpoint& checkpoint) {
  constexpr std::string_view kRule = "safetensors holds only a dict of named tensors";
  constexpr std::string_view kAdvice = "save the model's state dict alone, or write a .pt file";
  if (!checkpoint.root.is(Kind::dict))
    bad_request("{}, and this is a {}; {}", kRule, kind_name(checkpoint.root.kind()), kAdvice);
  Dict& dict = checkpoint.root.dict();
  std::vector<Dict::Entry> entries(dict.begin(), dict.end());
  for (auto& [key, value] : entries) {
    value = from_numpy(checkpoint.tree, value).value_or(value);
    if (!key.is(Kind::string) || !value.is(Kind::tensor))
      bad_request("{}, and the entry {} would be lost; {}", kRule, repr(key), kAdvice);
  }
  dict.assign(entries);
  checkpoint.provenance->is_flat_by_request = true;
}

}  // namespace ckpt::python
