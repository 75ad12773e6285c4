// One rank's file, opened without its folder.
#include <algorithm>
#include <ranges>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "formats/ranks/agreement.hpp"
#include "formats/ranks/dealt_optimizer.hpp"
#include "formats/ranks/families.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "model/slot_matching.hpp"

namespace ckpt {
namespace {

/// Other numbers in a name, as in model_0.pth and model_1.pth, are usually epochs.
bool is_named_for_a_rank(const std::string& name) {
  constexpr auto kWords = std::to_array<std::string_view>({"rank", "shard"});
  return mentions(name, kWords);
}

/// The file of another rank of the same save; empty if there is none.
std::string another_ranks_file(const std::string& own, const Folder& folder) {
  for (const Family& family : find_families(folder)) {
    const auto names = family.files | std::views::values;
    if (family.files.size() < 2 || !family.files.contains(0) || std::ranges::count(names, own) == 0) continue;
    if (is_named_for_a_rank(family.before_rank))
      return *std::ranges::find_if(names, [&](const std::string& name) { return name != own; });
  }
  return {};
}

Value sole_model_in(Value root) {
  const std::vector<Part> models = find_parts(root, Role::weights);
  return models.size() == 1 ? models.front().value : Value();
}

std::string why_unlike(const Checkpoint& file, const Checkpoint& other, const OpenOptions& options) {
  const Fingerprint own(file, false);
  const Fingerprint others(other, false);
  try {
    // Scripts often save the model on rank 0 alone, which is then the one to compare with.
    std::ignore = find_parts(other.root).size() > find_parts(file.root).size() ? own.require_like(others)
                                                                               : others.require_like(own);
  } catch (const Error& error) {
    // Files of different steps are no parts of each other.
    if (error.kind() != ErrorKind::unsupported) return {};
    return fmt::format("it may hold only one rank's part of the model, since {} has other weights",
                       file_name_of(other));
  }
  if (options.skip_optimizer) return {};
  for (const Part& optimizer : find_parts(file.root, Role::optimizer)) {
    for (const Part& theirs : find_parts(other.root, Role::optimizer)) {
      if (theirs.path != optimizer.path || !is_optimizer_state(optimizer.value) ||
          !is_optimizer_state(theirs.value))
        continue;
      const Names files = {file.origin.name, other.origin.name};
      if (!is_replicated({{optimizer.value, theirs.value}, files}, sole_model_in(file.root)))
        return fmt::format("it holds only one rank's share of the optimizer state, and {} holds another",
                           file_name_of(other));
    }
  }
  return {};
}

/// ZeroRedundancyOptimizer gives each rank some of the parameters, and not in the model's order.
std::string why_share_by_itself(const Checkpoint& file) {
  const Candidates candidates = parameter_candidates(sole_model_in(file.root));
  for (const Part& optimizer : find_parts(file.root, Role::optimizer)) {
    if (is_keyed_by_name(optimizer.value)) continue;
    const std::vector<Chain> chains = chains_of(read_groups(optimizer.value));
    const auto slots = static_cast<std::size_t>(std::ranges::distance(chains | std::views::join));
    if (slots < candidates.size() && !fit_chains(chains, candidates))
      return fmt::format(
          "its optimizer lists only {} of the model's {} tensors, as one rank's share of the state does",
          slots, candidates.size());
  }
  return {};
}

}  // namespace

std::string why_one_of_rank_files(const Checkpoint& file, const Folder* beside, const OpenOptions& options) {
  const std::string own = file_name_of(file);
  if (!is_named_for_a_rank(own)) return {};
  std::optional<Checkpoint> other;
  try {
    if (const std::string name = beside != nullptr ? another_ranks_file(own, *beside) : ""; !name.empty())
      other = beside->read(name);
  } catch (
      const Error&) {  // NOLINT(bugprone-empty-catch): a damaged neighbour leaves only this file to go by
  }
  if (other) return why_unlike(file, *other, options);
  return options.skip_optimizer ? "" : why_share_by_itself(file);
}

}  // namespace ckpt
