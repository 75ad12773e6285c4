#include "stores/renames.hpp"

#include <cerrno>
#include <cstdio>
#include <ranges>

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "io/store.hpp"
#include "stores/descriptor.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

// glibc has had renameat2 and its flags only since 2.28.
enum class RenameFlag : std::uint8_t { no_replace = 1, exchange = 2 };

bool rename_with(RenameFlag flag, const fs::path& from, const fs::path& to) {
  return ::syscall(SYS_renameat2, AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(),
                   static_cast<unsigned>(flag)) == 0;
}

/// After a renameat2 that failed: NFS and Lustre have none of its flags.
bool lacks_rename_flags() {
  return errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP;
}

/// Sets errno if it fails.
bool rename_unless_taken(const fs::path& from, const fs::path& to) {
  if (rename_with(RenameFlag::no_replace, from, to)) return true;
  if (!lacks_rename_flags()) return false;
  if (version_on_disk(to).empty()) return ::rename(from.c_str(), to.c_str()) == 0;
  errno = EEXIST;
  return false;
}

}  // namespace

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::string version_in(const struct stat& status) {
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

std::string version_on_disk(const fs::path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? version_in(status) : "";
}

void create_folders(const fs::path& path) {
  if (std::error_code error; !fs::create_directories(path, error) && error)
    fail_system(path, "create the folder", error);
}

void sync_folder(const fs::path& folder) {
  // A folder that we may write to but not read is no reason to fail.
  const int fd = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd >= 0) Descriptor(fd, folder, "sync").sync();
}

Renames::~Renames() {
  for (const auto& [from, to, is_exchange] : steps_ | std::views::reverse)
    is_exchange ? rename_with(RenameFlag::exchange, to, from) : rename_unless_taken(to, from);
  // A folder that still holds a file stays, so nothing is lost if a step could not be undone.
  for (const fs::path& folder : made_folders_ | std::views::reverse) ::rmdir(folder.c_str());
}

void Renames::move(const fs::path& from, const fs::path& to) {
  if (!rename_unless_taken(from, to)) {
    if (errno == EEXIST || errno == ENOTEMPTY) fail_exists(to);
    fail_errno(to, "rename the finished output");
  }
  steps_.push_back({from, to});
}

bool Renames::exchange(const fs::path& from, const fs::path& to) {
  if (!rename_with(RenameFlag::exchange, from, to)) {
    if (lacks_rename_flags()) return false;
    fail_errno(to, "replace it");
  }
  steps_.push_back({from, to, true});
  return true;
}

void Renames::make_folder(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return;
  make_folder(folder_of(path));
  if (::mkdir(path.c_str(), ACCESSPERMS) != 0) fail_errno(path, "create the folder");
  made_folders_.push_back(path);
}

void Renames::keep() {
  steps_.clear();
  made_folders_.clear();
}

}  // namespace ckpt
