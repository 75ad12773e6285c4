#include "stores/lock_file.hpp"

#include <cerrno>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace ckpt {
namespace {

/// NFS locks only what is open for writing, but the file may be another user's.
int open_to_lock(const std::filesystem::path& path) {
  constexpr int kFlags = O_CREAT | O_NOFOLLOW | O_CLOEXEC;
  const int fd = ::open(path.c_str(), O_RDWR | kFlags, 0666);
  return fd < 0 && errno == EACCES ? ::open(path.c_str(), O_RDONLY | kFlags, 0666) : fd;
}

bool is_still_at(const std::filesystem::path& path, int fd) {
  struct stat held{};
  struct stat named{};
  return ::fstat(fd, &held) == 0 && ::lstat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

}  // namespace

LockFile::LockFile(std::filesystem::path path) : path_(std::move(path)) {
  while (true) {  // whoever went before has removed the file that we waited for
    const int fd = held_.emplace(open_to_lock(path_), path_, "lock").get();
    if (::flock(fd, LOCK_EX) == 0 ? is_still_at(path_, fd) : errno != EINTR) return;
  }
}

LockFile::~LockFile() {
  ::unlink(path_.c_str());
}

}  // namespace ckpt
