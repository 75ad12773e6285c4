#include "formats/dcp/agreement.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/ranks/agreement.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt::dcp {
namespace {

Value load_chunk(const Entry& entry, Chunk chunk, Items& items, Tree& tree) {
  std::ranges::fill(chunk.origin, 0);
  return items.load({.name = entry.name, .dtype = entry.dtype, .shape = chunk.shape, .chunks = {chunk}},
                    tree);
}

std::string sample_of_item(Value value) {
  constexpr std::size_t kLongestText = 4096;
  return value.is(Kind::tensor) ? sample_of(value.tensor()) : repr(value, kLongestText);
}

/// Also keeps the copies in `provenance`.
bool differs_by_rank(const Entry& entry, Items& items, Provenance& provenance) {
  std::map<Shape, std::string> samples;  // by the chunk's origin
  bool differs = false;
  for (const Chunk& chunk : entry.replicas) {
    Tree scratch;
    const auto [known, is_new] = samples.try_emplace(chunk.origin);
    if (is_new) {
      const Chunk& first = *std::ranges::find(entry.chunks, chunk.origin, &Chunk::origin);
      known->second = sample_of_item(load_chunk(entry, first, items, scratch));
    }
    const Value copy = load_chunk(entry, chunk, items, scratch);
    if (copy.is(Kind::tensor))
      provenance.copies.push_back({join_path(chunk.location.file, entry.name), copy.tensor()});
    differs = differs || known->second != sample_of_item(copy);
  }
  return differs;
}

std::string path_of(const Entry& entry) {
  std::string path;
  for (const PathStep& step : entry.path)
    path = join_path(path, std::visit([](const auto& label) { return fmt::format("{}", label); }, step));
  return path;
}

/// FSDP's own optimizer has its state in flat slices.
bool has_flat_slices(std::vector<Chain> chains, const Candidates& candidates) {
  for (Chain& chain : chains)
    std::erase_if(chain, [](const Wanted& wanted) { return !wanted.shape || wanted.shape->size() != 1; });
  return !has_room_for(chains, candidates);
}

}  // namespace

void require_same_copies(std::span<const Entry> entries, Items& items, Value root, Checkpoint& out) {
  Names differing;
  const std::vector<Part> optimizers = find_parts(root, Role::optimizer);
  for (const Entry& entry : entries) {
    if (!differs_by_rank(entry, items, *out.provenance)) continue;
    const std::string path = path_of(entry);
    const std::string_view key = std::string_view(path).substr(path.rfind('/') + 1);
    if (is_batch_statistic(key) || key == "step") continue;  // step counts are compared as such
    const bool is_moment =
        std::ranges::any_of(optimizers, [&](const Part& optimizer) { return optimizer.holds(path); });
    if (entry.dtype && (is_moment || is_surely_a_parameter(path, *entry.dtype, entry.shape))) {
      doubt_tensor_by_rank(path, out);
    } else {
      differing.push_back(path);
    }
  }
  warn_of_values_by_rank(differing, out);
}

void doubt_if_optimizer_is_one_ranks(Checkpoint& out, const OpenOptions& options) {
  if (out.origin.world_size.value_or(1) == 1 || options.parameters) return;
  const std::vector<Part> models = find_parts(out.root, Role::weights);
  if (models.size() != 1) return;
  const Candidates candidates = parameter_candidates(models.front().value);
  std::vector<Chain> chains;
  std::size_t slots = 0;
  for (const Part& optimizer : find_parts(out.root, Role::optimizer)) {
    if (is_keyed_by_name(optimizer.value)) continue;
    for (Chain& chain : chains_of(read_groups(optimizer.value)))
      slots += chains.emplace_back(std::move(chain)).size();
  }
  if (has_flat_slices(chains, candidates)) {
    add_doubt(out, Doubt::Kind::partial,
              "the optimizer state does not have the shapes of the model's tensors, so it holds only one "
              "rank's slices and the other ranks' are lost; save the state that get_state_dict() returns",
              {{Action::weights_only, "to skip the optimizer state"}});
    return;
  }
  if (slots == 0 || slots >= candidates.size()) return;
  // Frozen layers and buffers shorten the list too, but leave it in the model's order. ZeRO sorts it by size.
  if (fit_chains(chains, candidates) && !std::ranges::all_of(chains, is_sorted_by_size)) return;
  add_doubt(out, Doubt::Kind::partial,
            fmt::format("the optimizer lists only {} of the model's {} tensors, so each rank may have saved "
                        "its own optimizer state, of which DCP keeps just one",
                        slots, candidates.size()),
            {{Action::list_parameters, "with the trained parameters if the others are frozen"},
             {Action::weights_only, "to skip the optimizer state"}});
}

}  // namespace ckpt::dcp
