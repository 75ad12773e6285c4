#include "pytorch/name_lookup.hpp"

#include <functional>

namespace ckpt {
namespace {

using PositionsByName = std::unordered_map<std::string, std::size_t>;

/// The position of each name under its new spelling. Names that would collide are left out.
template <typename Spelling>
PositionsByName respelled(const Names& names, const Spelling& spelling) {
  PositionsByName positions;
  Names collisions;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const auto [entry, is_new] = positions.emplace(spelling(names[index]), index);
    if (!is_new && names[entry->second] != names[index]) collisions.push_back(entry->first);
  }
  for (const std::string& name : collisions) positions.erase(name);
  return positions;
}

}  // namespace

NameLookup::NameLookup(const Names& own, const Names& saved) {
  std::vector<bool> is_taken(own.size());
  const auto pair_up = [&](const auto& own_spelling, const auto& saved_spelling) {
    const PositionsByName candidates = respelled(own, own_spelling);
    for (const auto& [name, index] : respelled(saved, saved_spelling)) {
      const auto found = candidates.find(name);
      if (found != candidates.end() && !is_taken[found->second] &&
          positions_.emplace(saved[index], found->second).second)
        is_taken[found->second] = true;
    }
  };
  Unwrapping own_bare = Unwrapping::of(own);
  Unwrapping saved_bare = Unwrapping::of(saved);
  pair_up(own_bare, saved_bare);
  pair_up(std::identity(), std::identity());
  // What is left may have had a DataParallel around one of its submodules.
  own_bare.inner_modules = saved_bare.inner_modules = true;
  pair_up(own_bare, saved_bare);
}

std::optional<std::size_t> NameLookup::find(const std::string& saved) const {
  const auto found = positions_.find(saved);
  return found == positions_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace ckpt
