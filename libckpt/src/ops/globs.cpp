#include "ops/globs.hpp"

#include <algorithm>
#include <set>

#include <fnmatch.h>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"

namespace ckpt {
namespace {

bool matches_as_it_is(const std::string& glob, std::string_view path) {
  const std::string levels = fmt::format("/{}/", path);
  const std::string pattern =
      fmt::format("{}{}{}*", glob.starts_with('/') ? "" : "*/", glob, glob.ends_with('/') ? "" : "/");
  return ::fnmatch(pattern.c_str(), levels.c_str(), 0) == 0;
}

std::string without_wrappers(std::string_view path, Filter::Wrapped wrapped) {
  const Unwrapping bare{.leading_modules = wrapped == Filter::Wrapped::nowhere ? 0 : std::string::npos,
                        .inner_modules = wrapped == Filter::Wrapped::anywhere};
  std::string result;
  for (std::size_t slash = 0; (slash = path.find('/')) != std::string_view::npos;
       path.remove_prefix(slash + 1))
    result.append(bare(path.substr(0, slash))).push_back('/');
  return result + bare(path);
}

bool matches(const std::string& glob, std::string_view path, Filter::Wrapped wrapped) {
  if (matches_as_it_is(glob, path)) return true;
  const std::string bare = without_wrappers(path, wrapped);
  return bare != path && matches_as_it_is(glob, bare);
}

bool matches_any(const std::vector<std::string>& globs, std::string_view path, Filter::Wrapped wrapped) {
  return std::ranges::any_of(globs, [&](const std::string& glob) { return matches(glob, path, wrapped); });
}

}  // namespace

bool Filter::includes(std::string_view path) const {
  return include.empty() || matches_any(include, path, wrapped);
}

bool Filter::excludes(std::string_view path) const {
  return matches_any(exclude, path, wrapped);
}

Filter fitted_to(std::span<const Value> roots, Filter filter) {
  if (filter.empty() || filter.wrapped != Filter::Wrapped::leading) return filter;
  for (const Value root : roots) {
    for (const Part& model : find_parts(root, Role::weights)) {
      Tree scratch;
      const Names keys = keys_of(state_dict_of(scratch, model));
      const Unwrapping bare = Unwrapping::of(keys);
      if (std::ranges::any_of(keys,
                              [&](const std::string& key) { return bare(key).starts_with(kModulePrefix); }))
        filter.wrapped = Filter::Wrapped::nowhere;
    }
  }
  return filter;
}

std::set<std::string> unmatched_globs(const Filter& filter, std::span<const Value> roots, bool enters_objects,
                                      std::span<const std::string> aliases) {
  if (filter.allow_unmatched) return {};
  std::set<std::string> unmatched(filter.include.begin(), filter.include.end());
  unmatched.insert(filter.exclude.begin(), filter.exclude.end());
  const auto offer = [&](std::string_view path) {
    std::erase_if(unmatched, [&](const std::string& glob) { return matches(glob, path, filter.wrapped); });
  };
  for (const Value root : roots) {
    walk(root, [&](const Visit& at) {
      if (unmatched.empty() || at.internal) return false;
      offer(at.path);
      return enters_objects || at.value.mapping() != nullptr || at.value.is_sequence();
    });
  }
  std::ranges::for_each(aliases, offer);
  return unmatched;
}

void require_all_matched(const std::set<std::string>& unmatched) {
  if (!unmatched.empty())
    bad_request({{Action::allow_unmatched, "to go on anyway"}, {Action::inspect, "to see the paths"}},
                "the glob \"{}\" matches no entry of the checkpoint", *unmatched.begin());
}

}  // namespace ckpt
