#pragma once

#include <functional>
#include <optional>

#include "codecs/zip_reader.hpp"

namespace ckpt {

/// Finds an archive's records by their local headers, from the front, without its central directory.
class ZipScanner {
 public:
  struct Record {
    ZipReader::Entry entry;
    std::uint64_t data_offset = 0;
    /// The file ends before the record's CRC, and perhaps within its data.
    bool is_cut_off = false;
  };

  /// PyTorch states a record's size only after it. Where the caller knows it, nothing has to be searched, and
  /// a tensor that holds a zip archive itself cannot mislead.
  using SizeOf = std::function<std::optional<std::uint64_t>(const std::string& name)>;

  explicit ZipScanner(SourcePtr archive) : archive_(std::move(archive)) {}

  /// The next record that is not plainly damaged; nullopt at the end.
  [[nodiscard]] std::optional<Record> next(const SizeOf& size_of = {});

 private:
  [[nodiscard]] std::string peek(std::uint64_t offset, std::uint64_t most) const;
  [[nodiscard]] std::optional<std::uint64_t> find(std::string_view signature, std::uint64_t from) const;
  [[nodiscard]] std::optional<Record> read_header(std::uint64_t offset) const;
  [[nodiscard]] std::optional<std::uint64_t> size_by_descriptor(std::uint64_t data_offset) const;
  [[nodiscard]] bool take_descriptor(Record& record, std::uint64_t size) const;

  SourcePtr archive_;
  std::uint64_t position_ = 0;
};

}  // namespace ckpt
