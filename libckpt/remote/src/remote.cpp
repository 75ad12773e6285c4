#include "ckpt/remote.hpp"

#include "stores.hpp"
#include "stores/schemes.hpp"

namespace ckpt {

void register_remote_stores(const RemoteOptions& options) {
  register_scheme(
      "s3", [options](const std::string& url) { return remote::s3_location(url, options.no_sign_request); });
  register_scheme("hf", remote::hub_location);
  register_scheme("http", remote::web_location);
  register_scheme("https", [](const std::string& url) {
    const std::optional<std::string> on_hub = remote::hub_url_of_page(url);
    return on_hub ? remote::hub_location(*on_hub) : remote::web_location(url);
  });
}

}  // namespace ckpt
