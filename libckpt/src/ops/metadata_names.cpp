#include "ops/metadata_names.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "codecs/json.hpp"

namespace ckpt {
namespace {

constexpr const char* kTorchaoNames = "tensor_names";
constexpr const char* kQuantizedLayers = "_quantization_metadata";

/// The parsed entry, or None if it is absent or is not JSON.
Value json_entry(const Metadata& metadata, const char* key, Tree& tree) {
  Value value;
  if (metadata.contains(key)) std::ignore = damage_in([&] { value = parse_json(metadata.at(key), tree); });
  return value;
}

Names torchao_names(const Metadata& metadata) {
  Tree tree;
  Names names;
  if (const Value listed = json_entry(metadata, kTorchaoNames, tree); listed.is(Kind::list)) {
    for (const Value name : listed.items()) {
      if (name.is(Kind::string)) names.push_back(name.text());
    }
  }
  return names;
}

std::string json_list(const Names& names) {
  Tree tree;
  const Value list = tree.list();
  for (const std::string& name : names) list.items().push_back(tree.string(name));
  return to_json(list);
}

/// torchao stores a quantized "fc.weight" as "fc._weight_qdata", "fc._weight_scale" and the like.
bool has_tensors_for(const std::string& name, const std::set<std::string>& keys) {
  const std::string start = std::string(name).insert(name.rfind('.') + 1, "_") + '_';
  const auto part = keys.lower_bound(start);
  return keys.contains(name) || (part != keys.end() && part->starts_with(start));
}

void rename_quantized_layers(Metadata& metadata, const Rule& rule) {
  Tree tree;
  const Value description = json_entry(metadata, kQuantizedLayers, tree);
  if (!description.get("layers").is(Kind::dict)) return;
  const Value layers = tree.dict();
  for (const auto& [layer, settings] : description.at("layers").dict()) {
    const std::string weight = rule(layer.text() + ".weight");
    tree.set(layers, weight.substr(0, weight.rfind('.')), settings);
  }
  if (keys_of(layers) == keys_of(description.at("layers"))) return;
  tree.set(description, "layers", layers);
  metadata[kQuantizedLayers] = to_json(description);
}

}  // namespace

Metadata renamed_metadata(const Metadata& metadata, const Names& keys, const Rule& rule) {
  if (metadata.size() == metadata.count("format")) return metadata;
  const std::set<std::string> old_keys(keys.begin(), keys.end());
  std::set<std::string> new_keys;
  std::ranges::transform(keys, std::inserter(new_keys, new_keys.end()), rule);
  const Names listed = torchao_names(metadata);
  const std::set<std::string> described(listed.begin(), listed.end());

  Metadata renamed;
  for (const auto& [key, text] : metadata) {
    const bool is_alias = old_keys.contains(text) && key.find('.') != std::string::npos;
    renamed[is_alias || described.contains(key) || old_keys.contains(key) ? rule(key) : key] =
        is_alias ? rule(text) : text;
  }
  Names relisted;
  for (const std::string& name : listed) {
    if (!has_tensors_for(relisted.emplace_back(rule(name)), new_keys) && has_tensors_for(name, old_keys))
      bad_request(
          "\"{}\" would become \"{}\", but the quantized tensors in which torchao stores that weight would "
          "not follow; rename the whole module instead",
          name, relisted.back());
  }
  if (relisted != listed) renamed[kTorchaoNames] = json_list(relisted);
  rename_quantized_layers(renamed, rule);
  return renamed;
}

Metadata metadata_for_remaining(const Metadata& metadata, const Names& keys) {
  const std::set<std::string> remaining(keys.begin(), keys.end());
  Metadata kept = metadata;
  Names listed = torchao_names(metadata);
  const auto is_gone = [&](const std::string& name) { return !has_tensors_for(name, remaining); };
  for (const std::string& name : listed) {
    if (is_gone(name)) kept.erase(name);
  }
  if (std::erase_if(listed, is_gone) > 0) kept[kTorchaoNames] = json_list(listed);
  return kept;
}

}  // namespace ckpt
