#include "ckpt/recover.hpp"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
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
#include "workflows/stand_ins.hpp"

namespace ckpt {
namespace {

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
    if (damage.empty()) continue;
    const bool is_empty = provenance.folder->file(name)->size() == 0;
    result.losses.push_back({name, is_empty ? "nothing is left of the file"
                                            : std::move(damage) + "; recover that file by itself"});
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
  Substitutes replaced = find_stand_ins(checkpoint, lost, options);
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
