#include "ops/submodule.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/metadata_names.hpp"
#include "ops/renaming.hpp"
#include "pytorch/names.hpp"

namespace ckpt {
namespace {

Value entries_where(Tree& tree, const Dict& all, const std::function<bool(const std::string&)>& keeps) {
  const Value kept = all.ordered ? tree.ordered_dict() : tree.dict();
  for (const auto& [key, value] : all) {
    if (key.is(Kind::string) && keeps(key.text())) kept.dict().set(key, value);
  }
  return kept;
}

}  // namespace

bool take_submodule(Checkpoint& weights, const std::string& name, bool inner_modules) {
  const Dict& all = weights.root.dict();
  const Names keys = keys_of(weights.root);
  Unwrapping bare = Unwrapping::of(keys);
  bare.inner_modules = inner_modules;
  const std::string prefix = bare(name.ends_with('.') ? name : name + '.');
  const auto is_inside = [&](const std::string& key) { return bare(key).starts_with(prefix); };

  Tree& tree = weights.tree;
  const Value kept = entries_where(tree, all, is_inside);
  if (kept.dict().empty()) return false;
  if (const Dict* versions = all.attributes.get("_metadata").mapping()) {
    kept.dict().attributes = tree.dict();
    tree.set(
        kept.dict().attributes, "_metadata",
        entries_where(tree, *versions, [&](const std::string& module) { return is_inside(module + '.'); }));
  }
  weights.root = kept;
  weights.metadata = metadata_for_remaining(weights.metadata, keys_of(kept));

  const auto inner_name = [&](std::string_view key) {
    const std::string plain = bare(key);
    return plain.substr(plain.starts_with(prefix) ? prefix.size() : 0);
  };
  // The submodule may have been wrapped by itself.
  Names inner;
  std::ranges::transform(keys_of(kept), std::back_inserter(inner), inner_name);
  const Unwrapping own = Unwrapping::of(inner);
  const Part part{.value = kept};
  const Rule rule = [&](std::string_view key) { return own(inner_name(key)); };
  carry_out(weights, {{part, keys_of(kept), rule}});
  return true;
}

void fail_without_submodule(Value weights, const std::string& name) {
  const Names keys = keys_of(weights);
  const Unwrapping bare = Unwrapping::of(keys);
  std::set<std::string> children;
  for (const std::string& key : keys) {
    const std::string plain = bare(key);
    if (plain.find('.') != std::string::npos) children.insert(plain.substr(0, plain.find('.')));
  }
  bad_request("the model has no submodule \"{}\"; at the top level, it has {}", name,
              children.empty() ? "none" : list_some(Names(children.begin(), children.end()), 12));
}

}  // namespace ckpt
