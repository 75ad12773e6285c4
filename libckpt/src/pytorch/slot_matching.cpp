#include "pytorch/slot_matching.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kNobody = std::numeric_limits<std::size_t>::max();

bool suits(const Wanted& wanted, const Candidate& candidate) {
  return wanted.numel.value_or(candidate.numel) == candidate.numel &&
         (!wanted.shape || *wanted.shape == candidate.shape);
}

/// Matching greedily from the front gives each slot its earliest candidate, and from the back its latest.
std::optional<std::vector<Reach>> fit_chain(const Chain& chain, std::size_t id, const Candidates& candidates,
                                            const std::vector<std::size_t>& owners) {
  const auto open_to = [&](std::size_t slot, std::size_t candidate) {
    return (owners[candidate] == kNobody || owners[candidate] == id) &&
           suits(chain[slot], candidates[candidate]);
  };
  std::vector<Reach> reaches(chain.size());
  for (std::size_t slot = 0, candidate = 0; slot < chain.size(); ++slot, ++candidate) {
    while (candidate < candidates.size() && !open_to(slot, candidate)) ++candidate;
    if (candidate == candidates.size()) return std::nullopt;
    reaches[slot].earliest = candidate;
  }
  for (std::size_t slot = chain.size(), candidate = candidates.size(); slot-- > 0;) {
    --candidate;
    while (!open_to(slot, candidate)) --candidate;
    reaches[slot].latest = candidate;
  }
  return reaches;
}

std::vector<std::size_t> sizes_of(const Groups& groups) {
  std::vector<std::size_t> sizes;
  for (const Group& group : groups) sizes.push_back(group.slots.size());
  return sizes;
}

void name_as_given(Groups& groups, Value weights, const ParameterGroups& given) {
  require_group_sizes(given, sizes_of(groups));
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (std::size_t index = 0; index < given[group].size(); ++index) {
      Slot& slot = groups[group].slots[index];
      slot.name = given[group][index];
      if (weights.is_none()) continue;
      const Shape& shape = shape_of_named(weights, slot.name);
      if (slot.shape && *slot.shape != shape) {
        bad_request(
            "the parameter list puts \"{}\", of shape {}, at a position where parameter group {} has state "
            "of shape {}",
            slot.name, shape_text(shape), group, shape_text(*slot.shape));
      }
    }
  }
}

}  // namespace

Candidates parameter_candidates(Value weights, std::span<const std::string> buffer_names) {
  if (weights.is_none()) return {};
  const std::set<std::string_view> buffers(buffer_names.begin(), buffer_names.end());
  std::vector<NamedTensor> tensors;
  for (const auto& [key, value] : weights.dict()) {
    if (!value.is(Kind::tensor) || buffers.contains(key.text()) || is_batch_norm_statistic(key.text()))
      continue;
    const DType dtype = value.tensor().dtype();
    if (is_floating_point(dtype) || is_complex(dtype)) tensors.push_back({key.text(), value.tensor()});
  }
  const std::vector<std::size_t> twins = first_of_ties(tensors);
  Candidates candidates;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const auto& [name, tensor] = tensors[index];
    if (twins[index] == index) candidates.push_back({name, tensor.shape(), tensor.numel()});
  }
  return candidates;
}

bool has_room_for(const std::vector<Chain>& chains, const Candidates& candidates) {
  std::map<Shape, std::int64_t> spare;
  for (const Candidate& candidate : candidates) ++spare[candidate.shape];
  std::size_t slots = 0;
  for (const Chain& chain : chains) {
    slots += chain.size();
    for (const Wanted& wanted : chain) {
      if (wanted.shape && --spare[*wanted.shape] < 0) return false;
    }
  }
  return slots <= candidates.size();
}

std::optional<std::vector<std::vector<Reach>>> fit_chains(const std::vector<Chain>& chains,
                                                          const Candidates& candidates) {
  if (!has_room_for(chains, candidates)) return std::nullopt;
  std::vector<std::vector<Reach>> reaches(chains.size());
  // A candidate that one chain must use is unavailable to the others, which may determine more of their
  // slots.
  std::vector<std::size_t> owners(candidates.size(), kNobody);
  for (bool narrowed = true; narrowed;) {
    narrowed = false;
    for (std::size_t id = 0; id < chains.size(); ++id) {
      std::optional<std::vector<Reach>> fitted = fit_chain(chains[id], id, candidates, owners);
      if (!fitted) return std::nullopt;
      reaches[id] = std::move(*fitted);
      for (const Reach& reach : reaches[id]) {
        if (reach.settled() && std::exchange(owners[reach.earliest], id) == kNobody) narrowed = true;
      }
    }
  }
  return reaches;
}

bool is_sorted_by_size(const Chain& chain) {
  std::vector<std::int64_t> sizes;
  for (const Wanted& wanted : chain) {
    if (wanted.shape) sizes.push_back(element_count(*wanted.shape));
  }
  return std::ranges::is_sorted(sizes, std::greater());
}

std::vector<Chain> chains_of(const Groups& groups) {
  std::vector<Chain> chains;
  for (const Group& group : groups) {
    Chain& chain = chains.emplace_back();
    for (const Slot& slot : group.slots) chain.push_back({.shape = slot.shape});
  }
  return chains;
}

const Shape& shape_of_named(Value weights, const std::string& name) {
  const Value entry = weights.get(name);
  if (!entry.is(Kind::tensor)) {
    bad_request("the parameter list names \"{}\", which is not among the model's keys ({})", name,
                list_some(keys_of(weights), 2));
  }
  return entry.tensor().shape();
}

void require_group_sizes(const ParameterGroups& given, std::span<const std::size_t> sizes) {
  std::vector<std::size_t> given_sizes;
  std::set<std::string_view> seen;
  for (const Names& names : given) {
    given_sizes.push_back(names.size());
    for (const std::string& name : names) {
      if (!seen.insert(name).second) bad_request("the parameter list names \"{}\" twice", name);
    }
  }
  if (!std::ranges::equal(given_sizes, sizes)) {
    bad_request(
        "the parameter list has groups of {} names, but the saved optimizer has groups of {} parameters "
        "(DeepSpeed leaves out frozen parameters)",
        given_sizes, sizes);
  }
}

bool name_slots(Groups& groups, Value weights, std::span<const std::string> buffer_names,
                const std::optional<ParameterGroups>& given) {
  if (given) name_as_given(groups, weights, *given);
  if (all_named(groups)) return false;
  const Candidates candidates = parameter_candidates(weights, buffer_names);
  if (weights.is_none())
    ask_for_parameters("the checkpoint has no model, or several, to take the names from", sizes_of(groups),
                       candidates);
  const auto reaches = fit_chains(chains_of(groups), candidates);
  if (!reaches)
    ask_for_parameters("the shapes of the state do not match the parameters in the model's order",
                       sizes_of(groups), candidates);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    for (std::size_t index = 0; index < groups[group].slots.size(); ++index) {
      const Reach& reach = (*reaches)[group][index];
      if (!reach.settled())
        ask_for_parameters(describe_choice(reach, candidates), sizes_of(groups), candidates);
      groups[group].slots[index].name = candidates[reach.earliest].name;
    }
  }
  return true;
}

std::string describe_choice(const Reach& reach, const Candidates& candidates) {
  const Candidate& first = candidates[reach.earliest];
  Names names;
  for (std::size_t index = reach.earliest; index <= reach.latest; ++index) {
    if (candidates[index].shape == first.shape || index == reach.latest)
      names.push_back(candidates[index].name);
  }
  return fmt::format("one state could belong to any of {}", list_some(names));
}

void ask_for_parameters(std::string_view reason, std::span<const std::size_t> group_sizes,
                        const Candidates& candidates) {
  Names examples;
  for (std::size_t group = 0; group < std::min<std::size_t>(group_sizes.size(), 3); ++group) {
    const bool has_example = group == 0 && !candidates.empty() && group_sizes[0] > 0;
    examples.push_back(
        has_example ? fmt::format("[\"{}\", ... {}]", candidates[0].name, counted(group_sizes[0], "key"))
                    : fmt::format("[... {}]", counted(group_sizes[group], "key")));
  }
  if (group_sizes.size() > examples.size()) examples.emplace_back("...");
  std::string purpose = "to give each parameter group's keys in optimizer order";
  if (!examples.empty()) purpose += fmt::format(", as in [{}]", fmt::join(examples, ", "));
  ambiguous({{Action::list_parameters, purpose}, {Action::weights_only, "to leave out the optimizer state"}},
            "cannot tell which parameter each optimizer state belongs to: {}", reason);
}

}  // namespace ckpt
