#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/io.hpp"

#include "io/window.hpp"

namespace ckpt {

/// The bytes behind one or more tensors, with the CRC-32 that their file stores for them.
///
/// A storage checksums whatever is read through it and joins adjacent results, so verifying one that
/// was read whole, in any order and by any number of threads, costs no second pass.
class Storage {
 public:
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  struct CheckedRange {
    Range range;
    std::uint32_t crc = 0;
  };

  explicit Storage(SourcePtr bytes, std::optional<std::uint32_t> crc = std::nullopt);

  [[nodiscard]] std::string name() const { return bytes_->name(); }
  [[nodiscard]] std::uint64_t size() const { return bytes_->size(); }
  [[nodiscard]] bool has_checksum() const { return expected_crc_.has_value(); }

  /// Reading these directly checks no CRC, so call verify() first.
  [[nodiscard]] const SourcePtr& bytes() const { return bytes_; }
  [[nodiscard]] Place place() const { return place_of(*bytes_); }
  [[nodiscard]] bool has_latency() const { return bytes_->has_latency(); }
  void will_read(Range range) const { bytes_->will_read(range.offset, range.size); }

  /// What is read is not known to be sound until verify() returns.
  void read(std::uint64_t offset, std::span<std::byte> out) const;

  /// What verify() would still have to read.
  [[nodiscard]] std::vector<Range> unchecked() const { return unchecked_in({0, size()}); }

  /// The CRCs of what was read so far, for another process that has opened the same storage to adopt().
  [[nodiscard]] std::vector<CheckedRange> checked() const;
  void adopt(const CheckedRange& checked) const;
  /// Reads what is unchecked, and throws ErrorKind::corrupt if the CRC is not the stored one.
  void verify() const;

 private:
  struct CheckedRun {
    std::uint64_t size = 0;
    std::uint32_t crc = 0;
  };

  [[nodiscard]] std::vector<Range> unchecked_in(Range range) const;
  void record(std::uint64_t offset, CheckedRun run) const;

  SourcePtr bytes_;
  std::optional<std::uint32_t> expected_crc_;
  mutable std::mutex mutex_;
  mutable std::map<std::uint64_t, CheckedRun> checked_;  // by offset; runs neither touch nor overlap
};

/// Verifies a storage that is to be parsed, and returns its bytes. A small one is read once, into memory.
[[nodiscard]] SourcePtr verified_bytes(const Storage& storage);

}  // namespace ckpt
