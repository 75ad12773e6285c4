// The hidden files and folders in which output is built. Each is locked while its process lives, so that a
// later run can tell what SIGKILL left behind from the work of another writer.
#pragma once

#include <filesystem>
#include <optional>

#include <sys/types.h>

#include "io/descriptor.hpp"

namespace ckpt {

[[nodiscard]] std::filesystem::path folder_of(const std::filesystem::path& path);

/// Is removed at the end, with all in it, if it is still there under its name.
class Temporary {
 public:
  enum class Kind : std::uint8_t { file, folder };

  /// Creates it in the target's folder, having cleared the abandoned ones there.
  Temporary(const std::filesystem::path& target, Kind kind, mode_t mode);
  /// Takes over one that is locked by other means.
  explicit Temporary(std::filesystem::path existing) : path_(std::move(existing)) {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// A new descriptor of it. Closing that keeps the lock.
  [[nodiscard]] int duplicate() const;

 private:
  std::filesystem::path path_;
  std::optional<Descriptor> lock_;
};

}  // namespace ckpt
