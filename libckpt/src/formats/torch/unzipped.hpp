#pragma once

// A torch.save file that its owner unzipped, as names such as `.pth.tar` invite.

#include "formats/folder.hpp"

namespace ckpt {

[[nodiscard]] bool is_unzipped_torch(const Folder& folder);
void read_unzipped_torch(const Folder& folder, const OpenOptions& options, Checkpoint& out);
[[nodiscard]] std::vector<std::string> unzipped_torch_members(const Folder& folder);

}  // namespace ckpt
