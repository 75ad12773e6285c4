#include "io/temporary.hpp"

#include <array>
#include <cerrno>
#include <chrono>
#include <random>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/bytes.hpp"
#include "io/crc.hpp"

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
    if (!name.starts_with(kStart) || !name.ends_with(kEnd) || !(name.starts_with(own) || is_stale(*entry)))
      continue;
    const int fd = ::open(entry->path().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) continue;
    const Descriptor held(fd, name, "open");
    if (::flock(fd, LOCK_SH | LOCK_NB) == 0) fs::remove_all(entry->path(), ignored);
  }
}

/// A descriptor, or -1 with errno set; nullopt if another run cleared the new folder before it could be
/// opened.
std::optional<int> create(const fs::path& path, Temporary::Kind kind, mode_t mode) {
  if (kind == Temporary::Kind::file)
    return ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (::mkdir(path.c_str(), mode) != 0) return -1;
  const int fd = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  return fd < 0 && errno == ENOENT ? std::nullopt : std::optional(fd);
}

}  // namespace

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

Temporary::Temporary(const fs::path& target, Kind kind, mode_t mode) {
  const fs::path folder = folder_of(target);
  // A folder that is being built has nothing old in it, and may have many thousands of files.
  if (folder.native().find(kStart) == std::string::npos) clear_abandoned(folder);
  std::random_device random;
  while (true) {  // until it was locked before another run could take it for abandoned
    path_ = folder / fmt::format("{}{:08x}{:08x}{}", start_on_this_machine(), random(), random(), kEnd);
    const std::optional<int> fd = create(path_, kind, mode);
    if (!fd) continue;
    lock_.emplace(*fd, target, "create");
    ::flock(lock_->get(), LOCK_EX);
    if (std::error_code unknown; fs::exists(path_, unknown) || unknown) return;
  }
}

Temporary::~Temporary() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

int Temporary::duplicate() const {
  return ::fcntl(lock_->get(), F_DUPFD_CLOEXEC, 0);
}

}  // namespace ckpt
