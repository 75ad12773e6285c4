#pragma once

// Finds the model's key for each optimizer slot. Without a parameter list, we assume that every parameter
// group lists its parameters in the model's order, and accept a match only if it is the only one possible.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

#include "pytorch/optimizer_state.hpp"

namespace ckpt {

struct Candidate {
  std::string name;
  Shape shape;
  std::int64_t numel = 0;
};

using Candidates = std::vector<Candidate>;

/// The entries of a state dict that may be parameters: its floating-point tensors, without the repeats of
/// tied weights, `buffer_names` and BatchNorm's running statistics.
[[nodiscard]] Candidates parameter_candidates(Value weights, std::span<const std::string> buffer_names = {});

/// What a slot's state shows about its parameter.
struct Wanted {
  std::optional<Shape> shape;
  std::optional<std::int64_t> numel;
};

/// Slots whose parameters appear in the model in this order.
using Chain = std::vector<Wanted>;

/// The range of candidates that could be a slot's parameter.
struct Reach {
  std::size_t earliest = 0;
  std::size_t latest = 0;

  [[nodiscard]] bool settled() const { return earliest == latest; }
};

/// The reach of each slot of each chain, given that no candidate is used twice, or nullopt if the chains
/// cannot fit. A reach is never too narrow. It can be too wide where chains compete for several shapes at
/// once.
[[nodiscard]] std::optional<std::vector<std::vector<Reach>>> fit_chains(const std::vector<Chain>& chains,
                                                                        const Candidates& candidates);

/// Whether the candidates have enough of each shape, in whatever order.
[[nodiscard]] bool has_room_for(const std::vector<Chain>& chains, const Candidates& candidates);

/// Whether the largest come first, as in a rank of ZeroRedundancyOptimizer.
[[nodiscard]] bool is_sorted_by_size(const Chain& chain);

[[nodiscard]] std::vector<Chain> chains_of(const Groups& groups);

/// The shape of a parameter that the user named. Throws if the model has none of that name.
[[nodiscard]] const Shape& shape_of_named(Value weights, const std::string& name);

/// Throws unless the parameter list has groups of these sizes, and names no parameter twice.
void require_group_sizes(const ParameterGroups& given, std::span<const std::size_t> sizes);

/// Gives every slot its name: from `given`, which is checked, or else by the model's order.
/// Returns whether that order had to be assumed.
bool name_slots(Groups& groups, Value weights, std::span<const std::string> buffer_names,
                const std::optional<ParameterGroups>& given);

/// Throws ErrorKind::ambiguous with the reason, and with a sketch of the parameter list that would resolve
/// it.
[[noreturn]] void ask_for_parameters(std::string_view reason, std::span<const std::size_t> group_sizes,
                                     const Candidates& candidates);

/// A reason for ask_for_parameters(): "one state could belong to any of a.bias, b.bias".
[[nodiscard]] std::string describe_choice(const Reach& reach, const Candidates& candidates);

constexpr std::string_view kModelOrderAssumed =
    "the files do not name the optimizer's parameters, so each parameter group is assumed to list them in "
    "the model's order";

}  // namespace ckpt
