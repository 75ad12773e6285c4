#include "stores/descriptor.hpp"

#include <array>
#include <cerrno>
#include <utility>

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fail.hpp"

namespace ckpt {

Descriptor::Descriptor(int fd, std::string name, const char* action) : fd_(fd), name_(std::move(name)) {
  if (fd_ < 0) fail_errno(name_, action);
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

void Descriptor::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(fd_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(name_, "read");
    if (count == 0)
      fail(ErrorKind::io, name_, "the file shrank while being read, and now ends before byte {}", offset);
    offset += static_cast<std::uint64_t>(count);
    out = out.subspan(static_cast<std::size_t>(count));
  }
}

void Descriptor::write_at(std::uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_errno(name_, "write");
    offset += static_cast<std::uint64_t>(count);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

std::size_t Descriptor::read_some(std::span<std::byte> out) const {
  while (true) {
    const ssize_t count = ::read(fd_, out.data(), out.size());
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EINTR) fail_errno(name_, "read");
  }
}

void Descriptor::share_blocks(std::uint64_t offset, const Descriptor& from, std::uint64_t from_offset,
                              std::uint64_t size) const {
  // FICLONERANGE of Linux 4.5, which the headers of the oldest supported system lack.
  const std::array<std::uint64_t, 4> range = {static_cast<std::uint64_t>(from.fd_), from_offset, size,
                                              offset};
  if (::ioctl(fd_, _IOW(0x94, 13, decltype(range)), range.data()) == 0) return;
  if (errno != EOPNOTSUPP && errno != EXDEV && errno != EINVAL && errno != ENOTTY)
    fail_errno(name_, "share blocks");
  fail(ErrorKind::unsupported, name_,
       "it cannot share blocks with {}: both files must be on one file system that has reflinks and 4 KiB "
       "blocks, such as XFS or Btrfs",
       from.name_);
}

void Descriptor::sync() const {
  // EINVAL: this file system has nothing to sync, as some FUSE mounts say of folders.
  if (::fsync(fd_) != 0 && errno != EINVAL) fail_errno(name_, "sync");
}

void Descriptor::close() {
  if (::close(std::exchange(fd_, -1)) != 0 && errno != EINTR) fail_errno(name_, "write");
}

}  // namespace ckpt
