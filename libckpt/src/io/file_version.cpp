#include "io/file_version.hpp"

#include <sys/stat.h>

#include "io/fail.hpp"

namespace ckpt {

std::string version_of(const std::filesystem::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return {};
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

FileVersions versions_below(const std::filesystem::path& folder) {
  FileVersions versions;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code ignored; entry->is_symlink(ignored) || !entry->is_directory(ignored))
      versions.emplace(entry->path().lexically_relative(folder), version_of(entry->path()));
  }
  if (error) fail(ErrorKind::io, folder, "cannot list: {}", error.message());
  return versions;
}

}  // namespace ckpt
