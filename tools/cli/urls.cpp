#include "urls.hpp"

#include "ckpt/location.hpp"

#ifdef CKPT_WITH_REMOTE
#include "ckpt/remote.hpp"
#endif

namespace ckpt::cli {

void enable_urls() {
#ifdef CKPT_WITH_REMOTE
  register_remote_stores();
#endif
}

std::string without_secrets(std::string text, std::span<const std::string> words) {
  for (const std::string& word : words) {
    const std::string url = word.substr(word.starts_with('-') ? word.find('=') + 1 : 0);
    if (const std::size_t start = text.find(url); start != std::string::npos)
      text.replace(start, url.size(), Location(url).name());
  }
  return text;
}

}  // namespace ckpt::cli
