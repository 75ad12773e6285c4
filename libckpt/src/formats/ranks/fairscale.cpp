#include "formats/ranks/fairscale.hpp"

#include <algorithm>
#include <map>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/folder.hpp"
#include "formats/torch/rebuild.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

struct Member {
  std::string name;
  Shape shape;
  std::int64_t offset = 0;
};

/// What FSDP stores as one parameter.
struct Flat {
  std::string key;
  std::string module;
  std::vector<Member> members;
  std::int64_t numel = 0;
  std::int64_t padding = 0;  ///< Of the rank whose metadata this is.

  [[nodiscard]] std::int64_t slice(std::size_t world_size) const {
    return divide_up(numel, static_cast<std::int64_t>(world_size));
  }
};

std::string name_in(Value unit, const std::string& name) {
  const std::string& module = unit.at("fsdp_path").text();
  return module.empty() ? name : module + '.' + name;
}

std::vector<Flat> flats_of(Value metadata) {
  std::vector<Flat> flats;
  for (const Value unit : metadata.at("param_metadata").items()) {
    if (is_true(unit.get("no_broadcast_optim_state"))) {
      unsupported(
          "module \"{}\" differs from rank to rank, as MoE experts do, so its shards cannot be merged",
          unit.at("fsdp_path").text());
    }
    for (const auto& [key, info] : unit.at("params").dict()) {
      Flat& flat = flats.emplace_back(Flat{.key = name_in(unit, key.text()),
                                           .module = unit.at("fsdp_path").text(),
                                           .padding = info.at("padding").as_integer()});
      for (std::size_t index = 0; index < info.at("names").items().size(); ++index) {
        Shape shape = shape_from(info.at("shapes").at(index));
        const std::int64_t numel = element_count(shape);
        flat.members.push_back(
            {name_in(unit, info.at("names").at(index).text()), std::move(shape), flat.numel});
        flat.numel = checked_add(flat.numel, numel);
      }
    }
  }
  return flats;
}

/// A flat parameter takes its members from around the modules that are wrapped inside it.
bool loses_model_order(const std::vector<Flat>& flats) {
  return std::ranges::any_of(flats, [&](const Flat& outer) {
    return outer.members.size() > 1 && std::ranges::any_of(flats, [&](const Flat& inner) {
             return inner.module != outer.module &&
                    (outer.module.empty() || inner.module.starts_with(outer.module + '.'));
           });
  });
}

/// `_metadata` lists the modules in the model's order, each wrapper before the module inside it.
/// Returns false, and changes nothing, if it does not list them all.
bool sort_by_module(std::vector<Dict::Entry>& entries, Value metadata) {
  if (metadata.mapping() == nullptr) return false;
  std::map<std::string, std::size_t, std::less<>> positions;
  for (const std::string& path : keys_of(metadata)) {
    std::string prefix;
    for_each_module_segment(path + '.', [&](std::string_view segment) {
      if (!segment.empty() && segment != "_fpw_module" && !is_wrapper_segment(segment))
        prefix.append(segment).push_back('.');
    });
    positions.emplace(prefix, positions.size());
  }
  const auto module = [&](const Dict::Entry& entry) {
    return positions.find(entry.key.text().substr(0, entry.key.text().rfind('.') + 1));
  };
  if (std::ranges::any_of(entries,
                          [&](const Dict::Entry& entry) { return module(entry) == positions.end(); }))
    return false;
  std::ranges::stable_sort(entries, {}, [&](const Dict::Entry& entry) { return module(entry)->second; });
  return true;
}

/// Each stored parameter, in the group that the user gave its first member.
ParameterGroups stored_groups(const ParameterGroups& given, const std::vector<Flat>& flats) {
  ParameterGroups groups;
  for (const Names& names : given) {
    Names& keys = groups.emplace_back();
    for (const Flat& flat : flats) {
      if (!flat.members.empty() && std::ranges::count(names, flat.members.front().name) > 0)
        keys.push_back(flat.key);
    }
  }
  return groups;
}

/// Rank 0's groups, with each slot named for the stored parameter that it belongs to.
Groups stored_slots(Value optimizer, Value slices, const std::vector<Flat>& flats, const OpenOptions& options,
                    Checkpoint& out) {
  const Value stored = out.tree.dict();
  for (const Flat& flat : flats) out.tree.set(stored, flat.key, slices.at(flat.key));
  Groups groups = read_groups(optimizer);
  for (Group& group : groups) {
    for (Slot& slot : group.slots) slot.name.clear();
  }
  const bool is_plain = groups.size() == 1 && groups.front().slots.size() == flats.size();
  const auto given = options.parameters && !is_plain
                         ? std::optional(stored_groups(*options.parameters, flats))
                         : std::nullopt;
  if (name_slots(groups, stored, {}, given) && !is_plain)
    out.note(std::string(kModelOrderAssumed), {{Action::list_parameters, "if the order is different"}});
  return groups;
}

}  // namespace

Value fairscale_metadata(Value root) {
  if (root.mapping() == nullptr) return {};
  for (const auto& [key, value] : root.dict()) {
    if (value.get("param_metadata").is_sequence()) return value;
  }
  return {};
}

Value fairscale_weights(Value root) {
  const std::vector<Flat> flats = flats_of(fairscale_metadata(root));
  for (const auto& [key, value] : root.dict()) {
    if (!flats.empty() && value.get(flats.front().key).is(Kind::tensor)) return value;
  }
  corrupt(
      "the file has FairScale's shard metadata, but not the shards that the metadata describes; save "
      "local_state_dict() with it");
}

void require_fairscale_rank(Value root, std::size_t rank, std::size_t world_size) {
  const Value weights = fairscale_weights(root);
  for (const Flat& flat : flats_of(fairscale_metadata(root))) {
    const std::int64_t slice = flat.slice(world_size);
    const std::int64_t padding =
        std::clamp<std::int64_t>(slice * static_cast<std::int64_t>(rank + 1) - flat.numel, 0, slice);
    const std::int64_t stored = weights.at(flat.key).tensor().numel();
    if (stored == slice && flat.padding == padding) continue;
    corrupt(
        "tensor \"{}\" has {} elements, {} of them padding, but rank {} of {} should have {} elements, {} of "
        "them padding; a rank is missing, or the files are from different runs",
        flat.key, stored, flat.padding, rank, world_size, slice, padding);
  }
}

void join_fairscale_weights(Value root, const PerRank& weights, Checkpoint& out) {
  const Value metadata = fairscale_metadata(root);
  const std::vector<Flat> flats = flats_of(metadata);
  std::map<std::string_view, const Flat*> by_key;
  for (const Flat& flat : flats) by_key[flat.key] = &flat;

  Dict& place = fairscale_weights(root).dict();
  const Value whole = out.tree.dict();
  for (const auto& [key, value] : place) {
    const auto found = by_key.find(key.text());
    if (found == by_key.end()) {
      if (whole.dict().find(key) == nullptr) whole.dict().set(key, value);
      out.provenance->buffer_names.push_back(key.text());
      continue;
    }
    const Flat& flat = *found->second;
    const FlatParts parts = parts_of(weights.at(flat.key));
    for (const Member& member : flat.members) {
      const Stripes stripes{.length = flat.slice(parts->size()), .skip = member.offset};
      out.tree.set(whole, member.name, out.tree.tensor(in_tensor(member.name, [&] {
        return striped_or_lost(parts, stripes, member.shape);
      })));
    }
  }
  for (const Value unit : metadata.at("param_metadata").items()) {
    for (const Value pair : unit.at("shared_param_info").items()) {
      const Tensor source = whole.at(name_in(unit, pair.at(std::size_t{0}).text())).tensor();
      out.tree.set(whole, name_in(unit, pair.at(1).text()), out.tree.tensor(source));
    }
  }
  std::vector<Dict::Entry> entries(whole.dict().begin(), whole.dict().end());
  out.provenance->keeps_model_order =
      sort_by_module(entries, place.attributes.get("_metadata")) || !loses_model_order(flats);
  out.provenance->group_order = GroupOrder::wrapper;
  place.assign(entries);
  place.attributes = {};  // `_metadata` names the wrappers
}

void join_fairscale_optimizer(Value metadata, Value slices, const PerRank& optimizers, Value place,
                              const OpenOptions& options, Checkpoint& out) {
  const std::vector<Flat> flats = flats_of(metadata);
  const Groups stored = stored_slots(optimizers.values.front(), slices, flats, options, out);
  Groups groups;
  for (std::size_t index = 0; index < stored.size(); ++index) {
    const PerRank saved = optimizers.at("param_groups").at(index);
    require_same_settings(saved);
    Group& group = groups.emplace_back(Group{.settings = stored[index].settings});
    for (std::size_t position = 0; position < stored[index].slots.size(); ++position) {
      const Flat& flat = *std::ranges::find(flats, stored[index].slots[position].name, &Flat::key);
      const std::int64_t slice = flat.slice(optimizers.values.size());
      const PerRank states =
          optimizers.map([&](Value optimizer) { return state_at(optimizer, index, position); });
      const FlatState state(states, [&](const PerRank& parts) {
        require_sizes(parts, [&](std::int64_t /*rank*/) { return std::pair(slice, slice); });
      });
      for (const Member& member : flat.members) {
        group.slots.push_back(
            {member.name, state.share(out.tree, {.length = slice, .skip = member.offset}, member.shape)});
        out.provenance->parameter_names.push_back(member.name);
      }
    }
  }
  write_groups(out.tree, place, groups, KeyedBy::position);
}

}  // namespace ckpt
