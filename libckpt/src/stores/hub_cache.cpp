#include "stores/hub_cache.hpp"

#include "base/environment.hpp"
#include "base/text.hpp"
#include "io/locations.hpp"

namespace ckpt {

Location hub_home() {
  if (const std::string home = first_variable({"HF_HOME"}); !home.empty()) return home;
  const std::string caches = first_variable({"XDG_CACHE_HOME"});
  return (caches.empty() ? first_variable({"HOME"}) + "/.cache" : caches) + "/huggingface";
}

Location hub_cache() {
  const std::string cache = first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return cache.empty() ? hub_home() / "hub" : Location(cache);
}

Location hub_snapshot(const std::string& repository, const std::string& revision) {
  std::string name;
  for (const char letter : repository) letter == '/' ? name += "--" : name += letter;
  const Location folder = hub_cache() / name;
  const Location reference = folder / "refs" / revision;
  return folder / "snapshots" /
         (is_file(reference) ? std::string(trimmed(text_or_nothing(reference))) : revision);
}

}  // namespace ckpt
