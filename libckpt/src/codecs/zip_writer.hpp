#pragma once

#include <string>
#include <variant>
#include <vector>

#include "stream/file_plan.hpp"

namespace ckpt {

struct ZipRecord {
  std::string name;
  std::variant<std::string, NamedTensor> content;  ///< A tensor's name is for errors.
};

/// Lays out an archive of stored records, byte for byte where PyTorch's writer would put them: with
/// `.format_version` 1, torch.load may compute the offsets instead of reading them. With `for_reflink`, large
/// records are padded to line up with their input instead.
[[nodiscard]] FilePlan plan_zip(std::vector<ZipRecord> records, bool for_reflink = false);

}  // namespace ckpt
