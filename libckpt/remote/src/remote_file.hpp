#pragma once

#include <memory>
#include <string>

#include "download.hpp"

namespace ckpt::remote {

/// An object as a source. It fetches what is announced on many connections, joins neighbouring ranges, and
/// reads ahead of a reader that announces nothing but goes from front to back. `start` is what is known of it
/// already.
[[nodiscard]] SourcePtr remote_file(std::shared_ptr<Download> download, std::string_view start = {});

}  // namespace ckpt::remote
