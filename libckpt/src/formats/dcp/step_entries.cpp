#include "formats/dcp/step_entries.hpp"

#include <map>
#include <ranges>
#include <set>

#include "base/fail.hpp"
#include "formats/step_counts.hpp"
#include "tree/scalar.hpp"

namespace ckpt::dcp {
namespace {

std::string optimizer_of_step(const Entry& entry) {
  return entry.name.substr(0, entry.name.find("state."));
}

std::vector<Chunk> copies_of_step(const Entry& entry) {
  std::vector<Chunk> copies = entry.replicas;
  copies.push_back(entry.chunks.front());
  return copies;
}

template <typename Visit>
void for_each_step(std::span<const Entry* const> entries, Items& items, const Visit& visit) {
  for (const Entry* entry : entries) {
    Tree scratch;
    for (const Chunk& copy : copies_of_step(*entry)) {
      const Value value = items.load(
          {.name = entry->name, .dtype = entry->dtype, .shape = entry->shape, .chunks = {copy}}, scratch);
      if (const std::optional<double> step = in_tensor(entry->name, [&] { return scalar_of(value); }))
        visit(*entry, copy, *step);
    }
  }
}

}  // namespace

StepEntries::StepEntries(std::span<const Entry> entries) {
  std::map<std::pair<std::string, std::string>, std::pair<const Entry*, const Entry*>> ends;
  for (const Entry& entry : entries) {
    if (!entry.name.ends_with(".step") || entry.name.find("state.") == std::string::npos ||
        entry.chunks.size() != 1)
      continue;
    all_.push_back(&entry);
    for (const Chunk& copy : copies_of_step(entry))
      ends.try_emplace({optimizer_of_step(entry), copy.location.file}, &entry, &entry).first->second.second =
          &entry;
  }
  std::set<const Entry*> chosen;
  for (const auto& [first, last] : ends | std::views::values) chosen.insert({first, last});
  sample_.assign(chosen.begin(), chosen.end());
}

void StepEntries::require_one_save(Items& items, Checkpoint& out) const {
  std::map<std::string, double> firsts;
  bool differs = false;
  for_each_step(sample_, items, [&](const Entry& entry, const Chunk& /*copy*/, double step) {
    differs = differs || firsts.try_emplace(optimizer_of_step(entry), step).first->second != step;
  });
  if (!differs) return;
  items.announce({}, all_);
  std::map<std::string, StepCounts> by_optimizer;
  for_each_step(all_, items, [&](const Entry& entry, const Chunk& copy, double step) {
    by_optimizer[optimizer_of_step(entry)].add(items.file_name(copy), entry.name, step);
  });
  for (const StepCounts& counts : by_optimizer | std::views::values) counts.require_one_save(out);
}

}  // namespace ckpt::dcp
