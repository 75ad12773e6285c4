// Preloaded into the real binary, this makes its Nth read, write, sync or rename go wrong.
//
//   CKPT_FAULT="KIND N ACTION FLAG"   KIND: read, write, sync or rename. ACTION: an errno, or minus a signal
//   to raise.
//                                     The file FLAG is made when that happens.
//   CKPT_NO_RENAME_FLAGS=1            renameat2 has no flags, as on NFS.
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include <dlfcn.h>
#include <sys/types.h>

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

int rename(const char* from, const char* to) noexcept {
  return pass_on<int>("rename", "rename", from, to);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) noexcept {
  if (std::getenv("CKPT_NO_RENAME_FLAGS") == nullptr)  // NOLINT(concurrency-mt-unsafe)
    return pass_on<int>("rename", "renameat2", from_folder, from, to_folder, to, flags);
  errno = EINVAL;
  return -1;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
