// Preloaded into the real binary, this makes its Nth call of one kind go wrong.
//
//   CKPT_FAULT="KIND N ACTION FLAG"   KIND: read, write, sync, rename, lock, or made (just after a mkdir).
//                                     ACTION: an errno, or minus a signal to raise.
//                                     The file FLAG is made when that happens.
//   CKPT_NO_RENAME_FLAGS=1            renameat2 has no flags, as on NFS.
//   CKPT_REFLINKS=yes|no              Requests to share blocks are checked as on XFS and copied, or refused.
//   CKPT_ON_FUSE=1                    Every folder seems to be on a FUSE mount.
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include <dlfcn.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/vfs.h>

namespace {

struct Fault {
  Fault() {
    const char* text = std::getenv("CKPT_FAULT");  // NOLINT(concurrency-mt-unsafe)
    std::istringstream(text == nullptr ? "" : text) >> kind >> number >> action >> flag;
  }

  std::string kind;
  int number = 0;
  int action = 0;
  std::string flag;
  std::atomic<int> calls = 0;
};

bool fails(std::string_view kind) {
  static Fault fault;
  if (kind != fault.kind || ++fault.calls != fault.number) return false;
  std::ofstream(fault.flag).close();
  if (fault.action < 0) std::raise(-fault.action);
  errno = fault.action;
  return fault.action > 0;
}

template <typename Result, typename... Arguments>
Result pass_on(std::string_view kind, const char* name, Arguments... arguments) {
  return fails(kind) ? -1
                     : reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names
extern "C" {

ssize_t pread(int fd, void* out, size_t size, off_t offset) {
  return pass_on<ssize_t>("read", "pread", fd, out, size, offset);
}

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  return pass_on<ssize_t>("write", "pwrite", fd, bytes, size, offset);
}

int fsync(int fd) {
  return pass_on<int>("sync", "fsync", fd);
}

int flock(int fd, int operation) noexcept {
  return pass_on<int>("lock", "flock", fd, operation);
}

int mkdir(const char* path, mode_t mode) noexcept {
  static const auto next = reinterpret_cast<int (*)(const char*, mode_t)>(::dlsym(RTLD_NEXT, "mkdir"));
  return next(path, mode) != 0 || fails("made") ? -1 : 0;
}

int statfs(const char* path, struct statfs* out) noexcept {
  const int result = pass_on<int>("statfs", "statfs", path, out);
  if (std::getenv("CKPT_ON_FUSE") != nullptr) out->f_type = 0x65735546;  // NOLINT(concurrency-mt-unsafe)
  return result;
}

// NOLINTNEXTLINE(modernize-avoid-variadic-functions): libc's is one
int ioctl(int fd, unsigned long request, ...) noexcept {
  std::va_list list;
  va_start(list, request);
  auto* const words = va_arg(list, std::int64_t*);
  va_end(list);
  const char* reflinks = std::getenv("CKPT_REFLINKS");  // NOLINT(concurrency-mt-unsafe)
  constexpr unsigned long kCloneRange = 0x4020940D;
  static const auto next = reinterpret_cast<int (*)(int, unsigned long, ...)>(::dlsym(RTLD_NEXT, "ioctl"));
  if (request != kCloneRange || reflinks == nullptr) return next(fd, request, words);
  const auto [from, from_offset, size, offset] = std::array{words[0], words[1], words[2], words[3]};
  const bool is_offered = std::string_view(reflinks) == "yes";
  if (!is_offered || size == 0 || from_offset % 4096 + size % 4096 + offset % 4096 != 0) {
    errno = is_offered ? EINVAL : EOPNOTSUPP;
    return -1;
  }
  std::string bytes(static_cast<std::size_t>(size), '\0');
  return pread(static_cast<int>(from), bytes.data(), bytes.size(), from_offset) == size &&
                 pwrite(fd, bytes.data(), bytes.size(), offset) == size
             ? 0
             : -1;
}

int rename(const char* from, const char* to) noexcept {
  return pass_on<int>("rename", "rename", from, to);
}

// NOLINTNEXTLINE(modernize-avoid-variadic-functions): libc's is one
long syscall(long number, ...) noexcept {
  std::va_list list;
  va_start(list, number);
  std::array<long, 6> words{};
  for (long& word : words) word = va_arg(list, long);
  va_end(list);
  const bool is_rename = number == SYS_renameat2;
  if (is_rename && std::getenv("CKPT_NO_RENAME_FLAGS") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
    errno = EINVAL;
    return -1;
  }
  if (is_rename && fails("rename")) return -1;
  static const auto next = reinterpret_cast<long (*)(long, ...)>(::dlsym(RTLD_NEXT, "syscall"));
  return next(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
