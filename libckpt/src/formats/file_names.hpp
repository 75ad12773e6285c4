#pragma once

// What a file's name says about whether it belongs to a checkpoint.

#include <string>
#include <string_view>
#include <vector>

#include "ckpt/io.hpp"

namespace ckpt {

[[nodiscard]] bool has_checkpoint_extension(std::string_view name);

/// Judges by the extension where only checkpoints have it, and otherwise by the file's first bytes.
[[nodiscard]] bool looks_like_checkpoint(const Directory& folder, const std::string& name);

/// Removes what no trainer wrote: a Mac's `._*` files, unfinished downloads, backups and second copies.
/// Returns the names of the files that are there only as such a leftover, or as a broken link.
[[nodiscard]] std::vector<std::string> remove_bystanders(Directory::Listing& listing);

}  // namespace ckpt
