// Which store a URL leads to. The library knows none by itself, so that it needs no network code.
#pragma once

#include <functional>
#include <string>

#include "ckpt/location.hpp"

namespace ckpt {

/// It must not throw or touch the network. The location's name has no passwords or signatures.
using LocationOfUrl = std::function<Location(const std::string& url)>;

/// `scheme` is in lower case, such as "s3".
void register_scheme(const std::string& scheme, LocationOfUrl locate);

}  // namespace ckpt
