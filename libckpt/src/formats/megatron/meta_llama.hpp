// The files of Meta's Llama code: consolidated.NN.pth for each tensor-parallel rank, and params.json.
#pragma once

#include "formats/folder.hpp"

namespace ckpt {

[[nodiscard]] bool is_meta_llama_folder(const Folder& folder);
/// Gives `{model, args}`, where `args` is the content of params.json.
void read_meta_llama_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out);
[[nodiscard]] std::vector<std::string> meta_llama_members(const Folder& folder);

}  // namespace ckpt
