#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.hpp"

namespace ckpt::remote {

/// One request's worth of a file, in memory.
struct Extent {
  using Page = std::array<std::byte, 16 * kKiB>;

  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void read(std::uint64_t offset, std::span<std::byte> out) const;

  std::uint64_t file = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  bool is_guess = false;
  bool is_ready = false;
  std::exception_ptr failure;
  std::vector<std::unique_ptr<Page>> pages;
};

using ExtentPtr = std::shared_ptr<Extent>;

/// The extents of all files, within one budget of memory. The caller does the locking.
class Extents {
 public:
  [[nodiscard]] ExtentPtr containing(std::uint64_t file, std::uint64_t offset) const;
  /// Where the first extent after the offset begins, or the largest number if there is none.
  [[nodiscard]] std::uint64_t next_begin(std::uint64_t file, std::uint64_t offset) const;

  /// Drops what is no longer needed until `size` more bytes fit, and returns whether they do. If they are
  /// urgent, it also drops what has yet to be read.
  bool make_room(std::uint64_t size, bool is_urgent);
  /// The range must be free.
  ExtentPtr add(Extent extent);
  void note_use(const Extent& extent, std::uint64_t bytes);
  /// Keeps an extent until its next use, even if it was read before.
  void note_announcement(const Extent& extent);
  void drop(const Extent& extent);
  void drop_file(std::uint64_t file);

 private:
  struct Use {
    ExtentPtr extent;
    std::uint64_t bytes_read = 0;
    /// The value of `clock_` at its last use or announcement.
    std::uint64_t time = 0;
    bool is_awaited = false;
  };
  using Start = std::pair<std::uint64_t, std::uint64_t>;

  /// Makes it the most recently used. Returns null if it was dropped.
  Use* touch(const Extent& extent);

  /// The least recently used one is first.
  std::list<Use> uses_;
  std::map<Start, std::list<Use>::iterator> by_start_;
  /// Pages are reused, since dozens of threads would each keep what they have freed.
  std::vector<std::unique_ptr<Extent::Page>> spare_pages_;
  std::uint64_t held_ = 0;
  /// It counts the bytes that were read.
  std::uint64_t clock_ = 0;
};

}  // namespace ckpt::remote
