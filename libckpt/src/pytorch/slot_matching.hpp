#pragma once

// Which entry of the model does each optimizer slot belong to? Unless told, we assume that every group lists
// its parameters in the model's order, and accept an answer only if that leaves no choice.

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

/// The entries of a state dict that may be parameters: floating-point tensors, less repeats of a tied one,
/// less the named buffers and those that are buffers by custom.
[[nodiscard]] Candidates parameter_candidates(Value weights, std::span<const std::string> buffer_names = {});

/// What is known of a slot.
struct Wanted {
  std::optional<Shape> shape;
  std::optional<std::int64_t> numel;
};

/// Slots whose parameters stand in the model in this order.
using Chain = std::vector<Wanted>;

/// The first and the last candidate that a slot can be.
struct Reach {
  std::size_t earliest = 0;
  std::size_t latest = 0;

  [[nodiscard]] bool settled() const { return earliest == latest; }
};

/// The reach of each slot of each chain, given that no candidate serves twice; nullopt if they cannot fit.
/// A reach is never too narrow. It can be too wide where chains compete for several shapes at once.
[[nodiscard]] std::optional<std::vector<std::vector<Reach>>> fit_chains(const std::vector<Chain>& chains,
                                                                        const Candidates& candidates);

/// Whether the candidates have enough of each shape, in whatever order.
[[nodiscard]] bool has_room_for(const std::vector<Chain>& chains, const Candidates& candidates);

/// Whether the largest come first, as in a rank of ZeroRedundancyOptimizer.
[[nodiscard]] bool is_sorted_by_size(const Chain& chain);

[[nodiscard]] std::vector<Chain> chains_of(const Groups& groups);

/// The shape of a parameter that the user named. Throws if the model has none of that name.
[[nodiscard]] const Shape& shape_of_named(Value weights, const std::string& name);

/// Throws unless the user's groups are as many and as long as `sizes`, and name nothing twice.
void require_group_sizes(const ParameterGroups& given, std::span<const std::size_t> sizes);

/// Gives every slot its name: from `given`, which is checked, or else by the model's order.
/// Returns whether that order had to be assumed.
bool name_slots(Groups& groups, Value weights, std::span<const std::string> buffer_names,
                const std::optional<ParameterGroups>& given);

/// Throws ErrorKind::ambiguous with the reason and the `--params` file that would settle it.
[[noreturn]] void ask_for_parameters(std::string_view reason, std::span<const std::size_t> group_sizes,
                                     const Candidates& candidates);

/// "one slot could be any of a.bias, b.bias".
[[nodiscard]] std::string describe_choice(const Reach& reach, const Candidates& candidates);

constexpr std::string_view kModelOrderAssumed =
    "the files do not name the optimizer's parameters; assumed that each group lists them in the model's "
    "order (if not, pass --params)";

}  // namespace ckpt
