#include "stores/temporary.hpp"

#include <array>
#include <cerrno>
#include <chrono>
#include <random>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/crc.hpp"
#include "base/fail.hpp"
#include "stores/renames.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStart = ".ckpt-";
constexpr std::string_view kEnd = ".partial";

/// On some cluster file systems a lock shows only on its own machine, so names say whose they are.
std::string start_on_this_machine() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("{}{:08x}-", kStart, crc_of(bytes_of(host.data())));
}

bool is_stale(const fs::directory_entry& entry) {
  std::error_code unknown;
  const fs::file_time_type written = entry.last_write_time(unknown);
  return !unknown && fs::file_time_type::clock::now() - written > std::chrono::hours(24);
}

void clear_abandoned(const fs::path& folder) {
  const std::string own = start_on_this_machine();
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kStart) || !name.ends_with(kEnd)) continue;
    const int fd = ::open(entry->path().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) continue;
    const Descriptor held(fd, name, "open");
    const bool is_free = ::flock(fd, LOCK_SH | LOCK_NB) == 0;
    if (!is_free && errno == EWOULDBLOCK) continue;
    // Another machine's lock may not show here, and some file systems have none. Then only the age can tell.
    if ((is_free && name.starts_with(own)) || is_stale(*entry)) fs::remove_all(entry->path(), ignored);
  }
}

}  // namespace

bool is_work_in_progress(std::string_view name) {
  return name.starts_with(kStart) &&
         (name.ends_with(kEnd) || name.ends_with(".shared") || name.ends_with(".lock"));
}

TemporaryFolder::TemporaryFolder(const fs::path& parent, const std::string& output) {
  clear_abandoned(parent);
  std::random_device random;
  while (true) {  // until it was locked before another run could take it for abandoned
    path_ = root_ =
        parent / fmt::format("{}{:08x}{:08x}{}", start_on_this_machine(), random(), random(), kEnd);
    if (::mkdir(root_.c_str(), ACCESSPERMS) != 0) fail_errno(output, "create");
    const int fd = ::open(root_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) continue;
    ::flock(lock_.emplace(fd, output, "create").get(), LOCK_EX);
    if (!version_on_disk(root_).empty()) return;
  }
}

TemporaryFolder::TemporaryFolder(const fs::path& parent, const std::string& output, std::string_view key,
                                 bool is_leader)
    : root_(parent / fmt::format("{}{:08x}.shared", kStart, crc_of(bytes_of(key)))), path_(root_ / "files") {
  if (!is_leader) {
    if (version_on_disk(path_).empty())
      fail(ErrorKind::io, output,
           "this rank does not see the files of rank 0; all ranks need one shared file system");
    return;
  }
  create_folders(root_);
  const int fd = lock_
                     .emplace(::open((root_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE),
                              output, "lock")
                     .get();
  if (::flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail(ErrorKind::io, output, "another job is writing it");
  create_folders(path_);
}

TemporaryFolder::~TemporaryFolder() {
  if (std::error_code ignored; lock_ && !is_kept_) fs::remove_all(root_, ignored);
}

}  // namespace ckpt
