#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace ckpt {

/// An open file descriptor. Failures throw Error under `name`.
class Descriptor {
 public:
  /// Takes ownership of `fd`, the result of an open call; if it is negative, fails with "cannot <action>".
  Descriptor(int fd, std::string name, const char* action);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const { return fd_; }

  void read_at(std::uint64_t offset, std::span<std::byte> out) const;
  void write_at(std::uint64_t offset, std::span<const std::byte> bytes) const;
  /// Reads on from the current position, which also works on a pipe. Returns 0 at the end.
  [[nodiscard]] std::size_t read_some(std::span<std::byte> out) const;
  /// Makes the bytes at `offset` share the blocks of another file.
  void share_blocks(std::uint64_t offset, const Descriptor& from, std::uint64_t from_offset,
                    std::uint64_t size) const;
  void sync() const;
  /// Closes now and reports failure: NFS may mention a full disk no sooner than this.
  void close();

 private:
  int fd_;
  std::string name_;
};

}  // namespace ckpt
