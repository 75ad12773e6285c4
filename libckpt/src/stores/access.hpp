#pragma once

#include <filesystem>
#include <optional>

#include <sys/stat.h>
#include <sys/types.h>

namespace ckpt {

/// What an output may allow its group and others: nothing that one of its inputs denies them.
class Access {
 public:
  /// Takes away what this file or folder denies. A path that does not exist denies nothing.
  void limit_to(const std::filesystem::path& input);

  /// The permissions that an output may have if it belongs to `group`.
  [[nodiscard]] mode_t allowed(gid_t group) const;

  /// Takes all other permissions from a new file or folder, where the file system has any.
  void apply(const std::filesystem::path& output) const;

  /// Gives a new file the owner, the group and the permissions of the one that it replaces, as far as this
  /// process may, and as far as the inputs allow.
  void inherit(int fd, const struct stat& old) const;

 private:
  mode_t group_bits_ = 07;
  mode_t other_bits_ = 07;
  std::optional<gid_t> group_;
};

}  // namespace ckpt
