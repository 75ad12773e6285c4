#include "workflows/flat_weights.hpp"

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/table.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/weight_kinds.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// The entries that stand beside the way from the root to `path`.
Names entries_beside(Value root, const std::string& path) {
  Names beside;
  walk(root, [&](const Visit& at) {
    if (at.internal || at.path == path) return false;
    const bool on_the_way = at.path.empty() || path.starts_with(at.path + '/');
    if (!on_the_way) beside.push_back(at.path);
    return on_the_way;
  });
  return beside;
}

/// Shards are opened without their optimizer state when only the weights are wanted.
bool may_have_unread_optimizer(const Checkpoint& checkpoint) {
  return checkpoint.origin.world_size && find_parts(checkpoint.root, Role::optimizer).empty();
}

const Tensor& plain_tensor(const std::string& name, Value value) {
  const auto refuse = [&](std::string_view reason) {
    unsupported({{Action::exclude, "to drop that tensor", escaped_for_glob(name)}},
                "safetensors cannot hold tensor \"{}\", which is {}; write a .pt file instead", name, reason);
  };
  if (!value.is(Kind::tensor)) refuse("sparse, nested or of a subclass");
  const Tensor& tensor = value.tensor();
  if (!tensor.has_data()) refuse("on the meta device");
  if (!safetensors_can_hold(tensor)) refuse(dtype_name(tensor.dtype()));
  return tensor;
}

}  // namespace

Safetensors flat_weights(const Checkpoint& checkpoint, std::vector<Note>& notes) {
  const Value root = checkpoint.root;
  if (checkpoint.provenance->is_flat_by_request) {
    Safetensors content{.metadata = {{"format", "pt"}}};
    for (const auto& [key, value] : root.dict())
      content.tensors.push_back({key.text(), plain_tensor(key.text(), value)});
    return content;
  }
  const bool is_empty = root.mapping() != nullptr && root.mapping()->empty();
  const Part part = is_empty ? Part{.value = root} : choose_weights(root);
  Names left_out = entries_beside(root, part.path);
  Safetensors content{.metadata = checkpoint.metadata};
  // transformers refuses a file without this entry. A rewritten safetensors file keeps what it had.
  if (!traits_of(checkpoint.origin.format).has_own_metadata) content.metadata.emplace("format", "pt");

  if (part.is_state_dict()) {
    for (const Dict::Entry& entry : part.value.dict()) {
      if (!is_weight_entry(entry)) left_out.push_back(join_path(part.path, entry.key.text()));
    }
  }
  Tree scratch;
  const Value weights = state_dict_of(scratch, part);
  require_readable_weights(weights, "safetensors cannot hold it");
  for (const auto& [key, value] : weights.dict()) {
    const std::string& name = key.text();
    if (is_tensor_like(value)) {
      content.tensors.push_back({name, plain_tensor(name, value)});
    } else if (name.find("_packed_params") != std::string::npos) {
      unsupported("safetensors cannot hold the quantized weights in \"{}\"; write a .pt file", name);
    } else if (!list_tensors(value).empty()) {
      unsupported({{Action::exclude, "to drop that entry", escaped_for_glob(name)}},
                  "safetensors cannot hold the tensors inside \"{}\"; write a .pt file instead", name);
    } else {
      left_out.push_back(join_path(part.path, name));
    }
  }

  if (!left_out.empty()) {
    if (may_have_unread_optimizer(checkpoint)) left_out.insert(left_out.begin(), "any optimizer state");
    notes.push_back({Note::Level::info, fmt::format("safetensors holds only the weights at {}; left out {}",
                                                    path_text(part.path), list_some(left_out, 8))});
  }
  if (const Names tied = tied_names(content.tensors); !tied.empty()) {
    notes.push_back(
        {Note::Level::info, fmt::format("tied weights are written under each name: {}", list_some(tied))});
  }
  return content;
}

}  // namespace ckpt
