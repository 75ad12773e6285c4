// Moving finished files into place without losing any other.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <sys/stat.h>

namespace ckpt {

[[nodiscard]] std::filesystem::path folder_of(const std::filesystem::path& path);

/// A text that changes when the file is written to or replaced, but not when it is renamed.
[[nodiscard]] std::string version_in(const struct stat& status);
/// Empty if nothing has that name.
[[nodiscard]] std::string version_on_disk(const std::filesystem::path& path);

void create_folders(const std::filesystem::path& path);
/// Waits until the folder's list of entries is on the disk.
void sync_folder(const std::filesystem::path& folder);

/// A series of renames that is undone, last first, unless it is kept.
class Renames {
 public:
  Renames() = default;
  Renames(const Renames&) = delete;
  Renames& operator=(const Renames&) = delete;
  ~Renames();

  /// Throws ErrorKind::exists if `to` is taken.
  void move(const std::filesystem::path& from, const std::filesystem::path& to);
  /// Swaps two files in one step. Returns false on file systems that cannot, such as NFS and Lustre.
  [[nodiscard]] bool exchange(const std::filesystem::path& from, const std::filesystem::path& to);
  /// Creates the folder and its parents, as far as they are missing.
  void make_folder(const std::filesystem::path& path);

  void keep();

 private:
  struct Step {
    std::filesystem::path from;
    std::filesystem::path to;
    bool is_exchange = false;
  };

  std::vector<Step> steps_;
  std::vector<std::filesystem::path> made_folders_;
};

}  // namespace ckpt
