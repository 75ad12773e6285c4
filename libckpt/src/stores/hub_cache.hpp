// Where huggingface_hub keeps what it has downloaded.
#pragma once

#include <string>

#include "ckpt/location.hpp"

namespace ckpt {

[[nodiscard]] Location hub_home();
[[nodiscard]] Location hub_cache();

/// The folder of one revision, which may not exist. `repository` starts with its type, as in
/// "models/org/name".
[[nodiscard]] Location hub_snapshot(const std::string& repository, const std::string& revision);

}  // namespace ckpt
