// Each of these makes a store of its own, which keeps what it learns. One input is thus read in one version.
#pragma once

#include <optional>
#include <string>

#include "ckpt/location.hpp"

namespace ckpt::remote {

[[nodiscard]] Location s3_location(const std::string& url, bool is_anonymous);
[[nodiscard]] Location hub_location(const std::string& url);
[[nodiscard]] Location web_location(const std::string& url);

/// The hf:// URL for an address that was copied from the Hub's web pages.
[[nodiscard]] std::optional<std::string> hub_url_of_page(const std::string& url);

}  // namespace ckpt::remote
