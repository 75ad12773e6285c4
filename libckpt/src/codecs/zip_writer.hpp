#pragma once

#include <string>
#include <vector>

#include "stream/file_plan.hpp"

namespace ckpt {

struct ZipRecord {
  std::string name;
  NamedTensor content;  ///< Its name is for errors.
};

/// Data starts on a multiple of this, so that torch.load can map it.
constexpr std::size_t kZipAlignment = 64;

/// Lays out an archive of stored records, byte for byte where PyTorch's writer would put them: with
/// `.format_version` 1, torch.load may compute the offsets instead of reading them.
[[nodiscard]] FilePlan plan_zip(std::vector<ZipRecord> records);

}  // namespace ckpt
