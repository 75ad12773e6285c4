// One rank's file, opened without its folder.
#include <algorithm>
#include <array>
#include <ranges>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/ranks/agreement.hpp"
#include "formats/ranks/partitioned_optimizer.hpp"
#include "formats/ranks/ranks.hpp"
#include "pytorch/slot_matching.hpp"

namespace ckpt {
namespace {

/// A file's name with one of its numbers changed, as the same save's file of another rank would have it.
struct Sibling {
  std::string name;
  /// Whether the number is called a rank. Others, as in model_0.pth and model_1.pth, are usually epochs.
  bool is_by_rank = false;
};

/// Rank 0's name for each number in `own`, or rank 1's where that is rank 0's.
std::vector<Sibling> possible_siblings(const std::string& own) {
  constexpr std::string_view kDecimal = "0123456789";
  constexpr auto kRankWords =
      std::to_array<std::string_view>({"rank", "shard", "part", "tp", "mp", "pp", "consolidated"});
  const bool counts_ranks = own.find("-mp") != std::string::npos;  // model0-mp8.safetensors
  std::vector<Sibling> siblings;
  for (std::size_t start = own.find_first_of(kDecimal); start != std::string::npos;
       start = own.find_first_of(kDecimal, start)) {
    const std::size_t digits = std::min(own.find_first_not_of(kDecimal, start), own.size()) - start;
    const std::string_view before = std::string_view(own).substr(0, start);
    const std::string_view to_word = before.substr(0, before.find_last_not_of("_-.=") + 1);
    const std::string_view word = to_word.substr(to_word.find_last_of("_-.=0123456789") + 1);
    const bool is_zero = own.find_first_not_of('0', start) >= start + digits;
    const bool is_one_of_some =
        word == "model" && std::string_view(own).substr(start + digits).starts_with("-of-");
    const bool is_by_rank = counts_ranks || is_one_of_some || mentions(word, kRankWords);
    siblings.push_back(
        {std::string(own).replace(start, digits,
                                  fmt::format("{:0{}}", is_zero ? 1 : 0, own[start] == '0' ? digits : 1)),
         is_by_rank});
    start += digits;
  }
  return siblings;
}

Value sole_model_in(Value root) {
  const std::vector<Part> models = find_parts(root, Role::weights);
  return models.size() == 1 ? models.front().value : Value();
}

std::string why_unlike(const Checkpoint& file, const Checkpoint& other, bool is_by_rank,
                       const OpenOptions& options) {
  announce_samples(file);
  announce_samples(other);
  const Fingerprint own(file, false);
  const Fingerprint others(other, false);
  try {
    // Scripts often save the model on rank 0 alone, which is then the one to compare with.
    std::ignore = find_parts(other.root).size() > find_parts(file.root).size() ? own.require_like(others)
                                                                               : others.require_like(own);
  } catch (const Error& error) {
    // Files from different steps are separate checkpoints, not shards of one.
    if (is_external(error)) throw;
    if (error.kind() != ErrorKind::unsupported || !is_by_rank) return {};
    return fmt::format("the file may hold only one rank's part of the model, since {} has different weights",
                       other.origin.name);
  }
  // Unless both files hold the same model, optimizers that differ may just be from two epochs.
  if (options.skip_optimizer ||
      (!is_by_rank && (sole_model_in(file.root).is_none() || sole_model_in(other.root).is_none())))
    return {};
  for (const Part& optimizer : find_parts(file.root, Role::optimizer)) {
    for (const Part& theirs : find_parts(other.root, Role::optimizer)) {
      if (theirs.path != optimizer.path || !is_optimizer_state(optimizer.value) ||
          !is_optimizer_state(theirs.value))
        continue;
      const Names files = {file.origin.name, other.origin.name};
      if (!is_replicated({{optimizer.value, theirs.value}, files}, sole_model_in(file.root)))
        return fmt::format(
            "the file holds only one rank's partition of the optimizer state, and {} holds another",
            other.origin.name);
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
    if (slots < candidates.size() && std::ranges::all_of(chains, is_sorted_by_size) &&
        !fit_chains(chains, candidates))
      return fmt::format(
          "the optimizer lists only {} of the model's {} tensors, so the file seems to hold one rank's "
          "partition of the optimizer state",
          slots, candidates.size());
  }
  return {};
}

}  // namespace

std::string why_one_of_rank_files(const Checkpoint& file, const Surroundings& around,
                                  const OpenOptions& options) {
  const std::string own = file_name_of(file);
  bool is_named_for_a_rank = false;
  bool has_sibling = false;
  std::string why;
  const auto compare_with = [&](const Folder& folder, const std::string& name, bool is_by_rank) {
    if (!why.empty() || !folder.has_file(name) ||
        (!is_by_rank && (options.skip_optimizer || find_parts(file.root, Role::optimizer).empty())))
      return;
    Checkpoint other;
    try {
      other = folder.read(name);
    } catch (const Error&) {
      return;  // an unreadable neighbour says nothing about this file
    }
    has_sibling = has_sibling || is_by_rank;
    why = why_unlike(file, other, is_by_rank, options);
  };
  for (const auto& [name, is_by_rank] : possible_siblings(own)) {
    is_named_for_a_rank = is_named_for_a_rank || is_by_rank;
    if (around.folder) compare_with(*around.folder, name, is_by_rank);
    if (const std::optional<Folder> folder = is_by_rank ? around.probe(name) : std::nullopt)
      compare_with(*folder, name, true);
  }
  // Each rank may have a folder of its own, as in mp_rank_01/model.pt.
  for (const auto& [name, is_by_rank] : possible_siblings(around.folder_name)) {
    if (const std::optional<Folder> folder = is_by_rank ? around.folder_beside(name) : std::nullopt)
      compare_with(*folder, own, true);
    if (const std::optional<Folder> folder =
            is_by_rank ? around.probe(fmt::format("../{}/{}", name, own)) : std::nullopt)
      compare_with(*folder, own, true);
  }
  return !why.empty() || has_sibling || !is_named_for_a_rank || options.skip_optimizer
             ? why
             : why_share_by_itself(file);
}

}  // namespace ckpt
