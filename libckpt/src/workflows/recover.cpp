#include "ckpt/recover.hpp"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/names.hpp"
#include "stream/checksums.hpp"
#include "stream/soundness.hpp"
#include "stream/zero_runs.hpp"
#include "tensor/lost.hpp"
#include "tree/doubts.hpp"
#include "tree/provenance.hpp"
#include "tree/substitute.hpp"
#include "workflows/open.hpp"
#include "workflows/parameter_states.hpp"
#include "workflows/side_files.hpp"

namespace ckpt {
namespace {

/// A tensor, and the entry that is lost with it: itself, the sparse or quantized tensor that it is a part
/// of, or its parameter's optimizer state.
struct Holder {
  std::string path;
  Value value;
  const ParameterState* state = nullptr;

  /// Holders with the same one are kept, lost or filled together.
  [[nodiscard]] const std::string& whole() const { return state != nullptr ? state->whole : path; }
};

/// Shortens the path until the map has it, or it is empty.
std::string nearest_in(const auto& by_path, std::string path) {
  while (!path.empty() && !by_path.contains(path))
    path.resize(path.find('/') == std::string::npos ? 0 : path.rfind('/'));
  return path;
}

std::vector<Holder> find_holders(Value root, const ParameterStates& states,
                                 std::vector<NamedTensor>& tensors) {
  std::vector<Holder> holders;
  std::unordered_map<std::string, Value> entries;
  walk(root, [&](const Visit& at) {
    if (!at.internal) entries.insert_or_assign(at.path, at.value);
    if ((!at.value.is(Kind::tensor) && !at.value.is(Kind::storage)) || !at.value.tensor().has_data())
      return true;
    tensors.push_back({at.path, at.value.tensor()});
    if (const auto state = states.find(nearest_in(states, at.path)); state != states.end()) {
      holders.push_back({state->first, state->second.value, &state->second});
    } else {
      const std::string path = nearest_in(entries, at.path);
      holders.push_back({path, entries.at(path)});
    }
    return true;
  });
  return holders;
}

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
  if (lost.value.is(Kind::tensor) && is_lost_value(lost.value.tensor())) return true;
  return lost.state != nullptr && lost.value.mapping() != nullptr ? has_form_of_state(older, lost.value)
                                                                  : form_of(older) == form_of(lost.value);
}

bool can_stand_for(Value older, const Holder& lost, const RunOptions& run) {
  if (!has_form_of(older, lost)) return false;
  std::vector<NamedTensor> tensors = list_tensors(older);
  std::erase_if(tensors, [](const NamedTensor& named) { return !named.tensor.has_data(); });
  return std::ranges::all_of(find_damage(tensors, {}, run), &std::string::empty);
}

std::unordered_map<std::string, Value> values_by_path(const Checkpoint* checkpoint) {
  std::unordered_map<std::string, Value> values;
  if (checkpoint == nullptr) return values;
  walk(checkpoint->root, [&](const Visit& at) {
    values.emplace(at.path, at.value);
    return true;
  });
  return values;
}

/// The older checkpoint's value for each holder. Its optimizer may number the parameters in another
/// order, so their names decide where both checkpoints know them.
std::vector<std::optional<Value>> counterparts_in(const Checkpoint* older, const std::vector<Holder>& lost) {
  const std::unordered_map<std::string, Value> by_path = values_by_path(older);
  const ParameterStates states = older != nullptr ? find_parameter_states(*older) : ParameterStates();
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

/// One value may have several paths, as tied weights do. The older checkpoint must then have one value at all
/// of them.
Substitutes find_stand_ins(const std::vector<Holder>& lost, const RecoverOptions& options) {
  const std::vector<std::optional<Value>> older = counterparts_in(options.fill_from, lost);
  Substitutes stand_ins;
  std::unordered_set<std::string> refused;
  for (std::size_t index = 0; const Holder& holder : lost) {
    const std::optional<Value>& found = older[index++];
    if (!found || !can_stand_for(*found, holder, options.open.run)) {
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
  return stand_ins;
}

void take_out(Checkpoint& checkpoint, Value gap) {
  walk(checkpoint.root, [&](const Visit& at) {
    const bool has_attributes = at.value.is(Kind::object) && at.value.object().state;
    for (Dict* dict : {at.value.mapping(), has_attributes ? at.value.object().state->mapping() : nullptr}) {
      if (dict == nullptr) continue;
      std::vector<Dict::Entry> kept(dict->begin(), dict->end());
      if (std::erase_if(
              kept, [&](const Dict::Entry& entry) { return entry.value.identity() == gap.identity(); }) > 0)
        dict->assign(kept);
    }
    return true;
  });
  checkpoint.root = substitute(checkpoint.root, {{gap.identity(), Value()}});
}

/// They are no part of the result, but the user who runs recover has to learn what is damaged.
void add_damaged_side_files(Recovered& result, const RunOptions& run) {
  const Provenance& provenance = *result.checkpoint.provenance;
  for (const std::string& name : provenance.folder ? provenance.side_files : Names()) {
    std::string damage = damage_in([&] {
      const std::optional<Checkpoint> file = read_side_file(*provenance.folder, name);
      Executor executor(run);
      if (file) verify_checksums(executor, list_tensors(file->root));
    });
    if (!damage.empty()) result.losses.push_back({name, std::move(damage) + "; recover that file by itself"});
  }
}

/// Returns the positions of the tensors that it added.
std::unordered_set<std::size_t> add_unwritten(std::span<const NamedTensor> tensors,
                                              std::vector<std::string>& damage, const RunOptions& run) {
  std::vector<NamedTensor> readable;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (damage[index].empty()) readable.push_back(tensors[index]);
  }
  const std::vector<bool> unwritten = find_unwritten(readable, Evidence::any, run);
  std::unordered_set<std::size_t> added;
  for (std::size_t index = 0, next = 0; index < damage.size(); ++index) {
    if (!damage[index].empty() || !unwritten[next++]) continue;
    damage[index] = "it lies in a run of zeros, such as an unfinished copy leaves";
    added.insert(index);
  }
  return added;
}

/// In a flattened optimizer state, each tensor of a parameter is an entry of its own.
void add_rest_of_states(std::span<const Holder> holders, std::vector<std::string>& damage) {
  std::unordered_map<std::string, const Holder*> damaged;
  for (std::size_t index = 0; index < holders.size(); ++index) {
    if (!damage[index].empty()) damaged.emplace(holders[index].whole(), &holders[index]);
  }
  for (std::size_t index = 0; index < holders.size(); ++index) {
    const auto other = damaged.find(holders[index].whole());
    if (damage[index].empty() && other != damaged.end() && other->second->path != holders[index].path)
      damage[index] = fmt::format("it is of no use without {}, which is lost", other->second->path);
  }
}

}  // namespace

Recovered recover(const Location& location, const RecoverOptions& options) {
  Recovered result{open_one_of_several(location, options.open, Reading::salvage)};
  Checkpoint& checkpoint = result.checkpoint;
  require_options_used(std::span(&checkpoint, 1), options.open);
  const LimitScope scope(checkpoint.provenance->limits);
  const std::vector<Loss> lost_lists = restore_parameter_lists(checkpoint, options);
  // The order has to be settled while the model still has all of its names. Damage shows again below.
  std::ignore = damage_in([&] {
    arrange_optimizers(checkpoint, {.order = options.order, .parameters = options.open.parameters});
  });
  separate_flat_entries(checkpoint);
  std::vector<NamedTensor> tensors;
  const ParameterStates states = find_parameter_states(checkpoint);
  const std::vector<Holder> holders = find_holders(checkpoint.root, states, tensors);
  std::vector<std::string> damage = find_damage(tensors, checkpoint.origin.name, options.open.run);
  std::unordered_set<std::size_t> zeroed;
  if (!options.accept_zeros) zeroed = add_unwritten(tensors, damage, options.open.run);
  add_rest_of_states(holders, damage);

  std::vector<Holder> lost;
  std::unordered_set<std::string> listed;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (damage[index].empty() || !listed.insert(holders[index].path).second) continue;
    lost.push_back(holders[index]);
    Loss& loss = result.losses.emplace_back(Loss{holders[index].path, damage[index]});
    if (holders[index].state != nullptr) loss.parameter = holders[index].state->parameter;
    if (zeroed.contains(index))
      loss.remedies.push_back({Action::accept_zeros, "if the zeros are real values"});
  }
  const Value gap = checkpoint.tree.list();
  Substitutes replaced = find_stand_ins(lost, options);
  for (auto& [identity, stand_in] : replaced) stand_in = checkpoint.tree.copy(stand_in);
  for (std::size_t index = 0; index < lost.size(); ++index)
    result.losses[index].filled =
        replaced.try_emplace(lost[index].value.identity(), gap).first->second.identity() != gap.identity();
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (listed.contains(holders[index].path)) continue;
    ++result.tensors;
    // Each block of a packed file has a checksum.
    if (!checkpoint.provenance->is_packed && !is_covered_by_checksums(tensors[index].tensor))
      ++result.unverified;
  }
  if (result.tensors == 0 && !result.losses.empty())
    fail(ErrorKind::corrupt, location.name(), result.losses.front().remedies,
         "nothing can be rescued: of {}, none is whole ({})", counted(tensors.size(), "tensor"),
         result.losses.front().reason);

  checkpoint.root = substitute(checkpoint.root, replaced);
  take_out(checkpoint, gap);
  std::ranges::copy(lost_lists, std::back_inserter(result.losses));
  add_damaged_side_files(result, options.open.run);

  if (options.fill_from != nullptr) {
    add_inputs(checkpoint, *options.fill_from);
    inherit_missing_weights(checkpoint, *options.fill_from);
  }
  return result;
}

}  // namespace ckpt
