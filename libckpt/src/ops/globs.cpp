#include "ops/globs.hpp"

#include <algorithm>
#include <set>

#include <fnmatch.h>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"

namespace ckpt {
namespace {

bool matches(const std::string& glob, std::string_view path) {
  const std::string levels = fmt::format("/{}/", path);
  const std::string pattern =
      fmt::format("{}{}{}*", glob.starts_with('/') ? "" : "*/", glob, glob.ends_with('/') ? "" : "/");
  return ::fnmatch(pattern.c_str(), levels.c_str(), 0) == 0;
}

bool matches_any(const std::vector<std::string>& globs, std::string_view path) {
  return std::ranges::any_of(globs, [path](const std::string& glob) { return matches(glob, path); });
}

}  // namespace

bool Filter::includes(std::string_view path) const {
  return include.empty() || matches_any(include, path);
}

bool Filter::excludes(std::string_view path) const {
  return matches_any(exclude, path);
}

void require_globs_match(const Filter& filter, std::span<const Value> roots, bool enters_objects,
                         std::span<const std::string> aliases) {
  if (filter.allow_unmatched) return;
  std::set<std::string> unmatched(filter.include.begin(), filter.include.end());
  unmatched.insert(filter.exclude.begin(), filter.exclude.end());
  const auto offer = [&](std::string_view path) {
    std::erase_if(unmatched, [&](const std::string& glob) { return matches(glob, path); });
  };
  for (const Value root : roots) {
    walk(root, [&](const Visit& at) {
      if (unmatched.empty() || at.internal) return false;
      offer(at.path);
      return enters_objects || at.value.mapping() != nullptr || at.value.is_sequence();
    });
  }
  std::ranges::for_each(aliases, offer);
  if (!unmatched.empty())
    bad_request({{Action::allow_unmatched, "to go on anyway"}, {Action::inspect, "to see the paths"}},
                "the glob \"{}\" matches no entry of the checkpoint", *unmatched.begin());
}

}  // namespace ckpt
