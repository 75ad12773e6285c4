#pragma once

#include <filesystem>
#include <memory>

#include "io/store.hpp"
#include "stores/access.hpp"

namespace ckpt {

/// Builds the files in a hidden folder. For a new output folder, that lies beside it and is renamed. For an
/// existing one, it lies inside, so that it is on the same file system, and the files are moved out of it.
[[nodiscard]] std::unique_ptr<Transaction> begin_local_transaction(const std::filesystem::path& folder,
                                                                   const WriteRules& rules,
                                                                   const Access& access);

}  // namespace ckpt
