#pragma once

#include <map>
#include <string>
#include <string_view>

#include "ckpt/io.hpp"

namespace ckpt {

[[nodiscard]] bool starts_like_tar(std::string_view head);

/// The files of a tar archive, by name. A link that leads to none of them is null.
[[nodiscard]] std::map<std::string, SourcePtr> read_tar(const SourcePtr& archive);

}  // namespace ckpt
