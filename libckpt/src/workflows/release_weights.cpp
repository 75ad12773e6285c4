#include "workflows/release_weights.hpp"

#include <algorithm>

#include "ckpt/ckpt.hpp"
#include "ckpt/digest.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/writers.hpp"
#include "ops/likeness.hpp"
#include "ops/selector.hpp"
#include "pytorch/milestones.hpp"
#include "pytorch/numpy.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/weight_kinds.hpp"
#include "tensor/pieces.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

bool holds_text(Value value) {
  bool found = false;
  walk(value, [&](const Visit& at) {
    // A key may be a path or a sentence too.
    const bool is_plain_name = at.label.find_first_of("/\\ @:") == std::string_view::npos || at.internal;
    found = found || !is_plain_name || at.value.is(Kind::string) || at.value.is(Kind::bytes) ||
            at.value.is(Kind::bytearray);
    return !found && !is_tensor_like(at.value);
  });
  return found;
}

bool holds_plain_numbers(Value value) {
  bool found = false;
  walk(value, [&](const Visit& at) {
    found = found || at.value.is(Kind::integer) || at.value.is(Kind::real);
    return !found && (at.value.mapping() != nullptr || at.value.is_sequence());
  });
  return found;
}

/// A module may need its extra state to load, while other values under dotted keys are the script's notes.
void drop_entries_without_weights(Checkpoint& checkpoint, const PublishOptions& options) {
  std::vector<Dict::Entry> kept;
  Names dropped;
  for (const Dict::Entry& entry : checkpoint.root.dict()) {
    const std::string& key = entry.key.text();
    const bool is_modules = key.ends_with("_extra_state") || key.find("_packed_params") != std::string::npos;
    if (!is_modules && list_tensors(entry.value).empty() && !from_numpy(checkpoint.tree, entry.value)) {
      dropped.push_back(key);
      continue;
    }
    const bool is_container = entry.value.mapping() != nullptr || entry.value.is_sequence();
    const bool may_be_private =
        is_modules ? holds_text(entry.value)
                   : is_container && (holds_text(entry.value) || holds_plain_numbers(entry.value));
    if (may_be_private && !options.keep_extra_state)
      bad_request({{Action::keep_extra_state, "to publish it"},
                   {Action::exclude, "to drop it", escaped_for_glob(key)}},
                  "\"{}\" holds {}, which may be private, but the model may need it to load", key,
                  is_modules ? "text" : "more than tensors");
    kept.push_back(entry);
  }
  if (dropped.empty()) return;
  checkpoint.root.dict().assign(kept);
  checkpoint.note("left out entries that are not tensors: " + list_some(dropped, 8));
}

/// `version`, and the like of spectral norm's {"spectral_norm": {"weight.version": 1}}.
Value versions_in(Tree& tree, Value metadata, int levels) {
  const Value kept = metadata.dict().ordered ? tree.ordered_dict() : tree.dict();
  for (const auto& [key, value] : metadata.dict()) {
    if (!key.is(Kind::string)) continue;
    if (value.is(Kind::integer) && key.text().ends_with("version")) kept.dict().set(key, value);
    if (!value.is(Kind::dict) || levels == 0) continue;
    if (const Value inner = versions_in(tree, value, levels - 1); !inner.dict().empty())
      kept.dict().set(key, inner);
  }
  return kept;
}

/// Empty for weights that have no digest until some of them are dropped.
std::string digest_if_any(const Checkpoint& weights, const RunOptions& run) {
  try {
    return digest_weights(weights, run).front().digest;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return {};
  }
}

bool fills_its_storage(const Tensor& tensor) {
  const View* view = view_of(tensor);
  return view == nullptr ||
         (view->strides == contiguous_strides(tensor.shape()) && tensor.byte_size() == view->storage->size());
}

/// Takes Python attributes off tensors and dicts, and cuts each tensor out of its storage. Ties stay.
void detach_all(Checkpoint& checkpoint) {
  const Value metadata = checkpoint.root.dict().attributes.get("_metadata");
  std::vector<Value> nodes;
  std::vector<NamedTensor> tensors;
  walk(checkpoint.root, [&](const Visit& at) {
    if (at.value.is(Kind::dict)) at.value.dict().attributes = {};
    if (!at.value.is(Kind::tensor)) return true;
    TensorObject& object = at.value.tensor_object();
    object = {.tensor = object.tensor, .quantizer = object.quantizer};
    nodes.push_back(at.value);
    tensors.push_back({{}, object.tensor});
    return true;
  });
  const std::vector<std::size_t> firsts = first_of_ties(tensors);
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const Tensor& saved = tensors[index].tensor;
    if (fills_its_storage(saved)) continue;
    nodes[index].tensor_object().tensor =
        firsts[index] == index ? reshaped(saved, saved.shape()) : nodes[firsts[index]].tensor();
  }
  if (!metadata.is(Kind::dict)) return;
  const Value attributes = checkpoint.root.dict().attributes = checkpoint.tree.dict();
  checkpoint.tree.set(attributes, "_metadata", versions_in(checkpoint.tree, metadata, 2));
}

}  // namespace

ReleaseSource reduce_to_release(Checkpoint& checkpoint, const PublishOptions& options) {
  ReleaseSource source{.milestone = milestone_of(checkpoint)};
  const bool changes_digest =
      options.dtype || !options.submodule.empty() || !options.filter.empty() || options.anywhere;
  source.is_averaged = Selector({.at = options.at, .weights_only = true, .averaged = options.averaged})
                           .apply(checkpoint)
                           .is_averaged;
  if (changes_digest) source.weights_digest = digest_if_any(checkpoint, options.run);
  if (changes_digest)
    select(checkpoint, {.weights_only = true,
                        .submodule = options.submodule,
                        .filter = options.filter,
                        .anywhere = options.anywhere});
  drop_entries_without_weights(checkpoint, options);
  for (const Simplified& value : make_safe(checkpoint)) {
    if (value.became.empty() && value.path.find("<attributes>") == std::string::npos)
      unsupported({{Action::exclude, "to drop it", escaped_for_glob(value.path)}},
                  "{} is a {}, which weights_only=True refuses, and the model may not load without it",
                  path_text(value.path), value.was);
  }
  require_readable_weights(checkpoint.root, "it cannot be published");
  strip_prefix(checkpoint, {.anywhere = options.anywhere, .keep_inner_modules = options.keep_inner_modules});
  if (options.like != nullptr) {
    if (const std::optional<Unlikeness> found = compare_with_model(checkpoint.root, *options.like))
      bad_request(found->remedies, "{}", found->text);
  }
  checkpoint.metadata.insert_or_assign("format", "pt");
  if (std::ranges::any_of(options.formats,
                          [](OutputFormat format) { return !traits_of(format).holds_only_weights; }))
    require_no_needed_metadata(checkpoint.metadata);
  if (options.dtype) cast(checkpoint, *options.dtype, {.allow_overflow = options.allow_non_finite});

  detach_all(checkpoint);
  return source;
}

}  // namespace ckpt
