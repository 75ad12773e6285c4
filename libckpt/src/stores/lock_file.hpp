#pragma once

#include <filesystem>
#include <optional>

#include "stores/descriptor.hpp"

namespace ckpt {

/// Makes processes take turns, where the file system has locks. The file is there only during a turn.
class LockFile {
 public:
  /// Waits for its turn.
  explicit LockFile(std::filesystem::path path);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

 private:
  std::filesystem::path path_;
  std::optional<Descriptor> held_;
};

}  // namespace ckpt
