#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/storage.hpp"

namespace ckpt {

[[nodiscard]] bool starts_like_zip(std::string_view head);

/// Reads the end of the archive, and announces its central directory.
void announce_zip_directory(const SourcePtr& archive);

/// The central directory of a zip archive. No entry's own bytes are touched until they are read.
class ZipReader {
 public:
  struct Entry {
    std::string name;
    std::uint64_t header_offset = 0;
    std::uint64_t stored_size = 0;
    std::uint64_t size = 0;
    std::uint32_t crc = 0;
    std::uint16_t method = 0;
    std::uint16_t flags = 0;
  };

  explicit ZipReader(SourcePtr archive);
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] const Entry* find(std::string_view name) const;

  [[nodiscard]] std::shared_ptr<const Storage> open(const Entry& entry) const;
  /// An entry that is to be parsed, with its CRC verified.
  [[nodiscard]] SourcePtr read(const Entry& entry) const;

  /// See ByteSource::will_read.
  void announce(const Entry& entry) const;

 private:
  SourcePtr archive_;
  std::vector<Entry> entries_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<std::string_view, const Entry*> by_name_{&arena_};
  bool has_crcs_ = false;
};

[[nodiscard]] std::shared_ptr<const Storage> open_zip_entry(const SourcePtr& archive,
                                                            const ZipReader::Entry& entry, bool has_crc);

/// Throws if a record that is to be parsed is past a limit.
void require_fit_for_parsing(const ZipReader::Entry& entry);

}  // namespace ckpt
