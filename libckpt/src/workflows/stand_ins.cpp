#include "workflows/stand_ins.hpp"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "stream/soundness.hpp"
#include "tensor/lost.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// All but the elements, and for the parts of a sparse tensor their number.
std::string form_of(Value value) {
  std::string form;
  walk(value, [&](const Visit& at) {
    const bool is_part = !at.path.empty() && (at.value.is(Kind::tensor) || at.value.is(Kind::storage));
    if (is_part) form += dtype_name(at.value.tensor().dtype());
    if (!is_part &&
        (at.value.kind() < Kind::tuple || at.value.kind() > Kind::object || at.value.is(Kind::global)))
      form += at.path + repr(at.value);
    return !value.is(Kind::tensor);
  });
  return form;
}

bool has_form_of(Value older, const Holder& lost) {
  return lost.state != nullptr && lost.value.mapping() != nullptr ? has_form_of_state(older, lost.value)
                                                                  : form_of(older) == form_of(lost.value);
}

bool is_intact(Value older, const RunOptions& run) {
  std::vector<NamedTensor> tensors = list_tensors(older);
  std::erase_if(tensors, [](const NamedTensor& named) { return !named.tensor.has_data(); });
  return std::ranges::all_of(find_damage(tensors, {}, run), &std::string::empty);
}

using ValuesByPath = std::unordered_map<std::string, Value>;

ValuesByPath values_by_path(const Checkpoint& checkpoint) {
  ValuesByPath values;
  walk(checkpoint.root, [&](const Visit& at) {
    values.emplace(at.path, at.value);
    return true;
  });
  return values;
}

/// The older checkpoint's value for each holder. Its optimizer may number the parameters in another
/// order, so their names decide where both checkpoints know them.
std::vector<std::optional<Value>> counterparts_in(const Checkpoint& older, const ValuesByPath& by_path,
                                                  const std::vector<Holder>& lost) {
  const ParameterStates states = find_parameter_states(older);
  std::unordered_map<std::string, Value> by_name;
  for (const auto& [path, state] : states) {
    if (!state.parameter.empty() && state.value.mapping() != nullptr)
      by_name.emplace(state.whole, state.value);
  }
  std::vector<std::optional<Value>> found;
  for (const Holder& holder : lost) {
    const bool is_named = holder.state != nullptr && !holder.state->parameter.empty() && !by_name.empty();
    const auto& values = is_named ? by_name : by_path;
    const auto value = values.find(is_named ? holder.whole() : holder.path);
    found.push_back(value != values.end() ? std::optional(value->second) : std::nullopt);
  }
  return found;
}

/// A copy of the older checkpoint. If it is to supply optimizer state, that is put into the result's order.
Checkpoint arranged_copy(const std::vector<Holder>& lost, const RecoverOptions& options) {
  Checkpoint older;
  older.root = older.tree.copy(options.fill_from->root);
  older.origin = options.fill_from->origin;
  *older.provenance = *options.fill_from->provenance;
  const auto is_needed = [&](const Part& optimizer) {
    return std::ranges::any_of(lost, [&](const Holder& holder) {
      return holder.path == optimizer.path || optimizer.holds(holder.path);
    });
  };
  if (std::ranges::any_of(find_parts(older.root, Role::optimizer), is_needed))
    std::ignore = damage_in(
        [&] { arrange_optimizers(older, {.order = options.order, .parameters = options.open.parameters}); });
  return older;
}

/// Whether no weight has another shape in the older checkpoint.
bool is_same_model(Value root, const ValuesByPath& older) {
  const std::vector<Part> models = find_parts(root, Role::weights);
  return std::ranges::none_of(list_tensors(root), [&](const NamedTensor& named) {
    const auto other = older.find(named.name);
    return other != older.end() && other->second.is(Kind::tensor) && !is_lost_value(named.tensor) &&
           other->second.tensor().shape() != named.tensor.shape() &&
           std::ranges::any_of(models, [&](const Part& model) { return model.holds(named.name); });
  });
}

}  // namespace

Substitutes find_stand_ins(Checkpoint& checkpoint, const std::vector<Holder>& lost,
                           const RecoverOptions& options) {
  if (options.fill_from == nullptr) return {};
  const Checkpoint source = arranged_copy(lost, options);
  const ValuesByPath by_path = values_by_path(source);
  const std::vector<std::optional<Value>> older = counterparts_in(source, by_path, lost);
  const bool fills_any_form = is_same_model(checkpoint.root, by_path);
  Substitutes stand_ins;
  std::unordered_set<std::string> refused;
  for (std::size_t index = 0; const Holder& holder : lost) {
    const std::optional<Value>& found = older[index++];
    const bool is_form_unknown = holder.value.is(Kind::tensor) && is_lost_value(holder.value.tensor());
    if (!found || !(is_form_unknown ? fills_any_form : has_form_of(*found, holder)) ||
        !is_intact(*found, options.open.run)) {
      refused.insert(holder.whole());
      continue;
    }
    const Value first = stand_ins.try_emplace(holder.value.identity(), *found).first->second;
    const bool is_tied =
        first.is(Kind::tensor) && found->is(Kind::tensor) && first.tensor().is_tied_to(found->tensor());
    if (first.identity() != found->identity() && !is_tied) refused.insert(holder.whole());
  }
  for (const Holder& holder : lost) {
    if (refused.contains(holder.whole())) stand_ins.erase(holder.value.identity());
  }
  for (auto& [identity, stand_in] : stand_ins) stand_in = checkpoint.tree.copy(stand_in);
  return stand_ins;
}

}  // namespace ckpt
