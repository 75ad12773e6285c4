#include "codecs/zip_reader.hpp"

#include <algorithm>
#include <atomic>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "codecs/decompress.hpp"
#include "codecs/zip_format.hpp"
#include "io/byte_reader.hpp"
#include "io/lazy.hpp"
#include "io/limits.hpp"
#include "io/window.hpp"

namespace ckpt {
namespace {

using Entry = ZipReader::Entry;

// Deflate cannot expand further than this.
constexpr std::uint64_t kMostInflation = 1032;

[[noreturn]] void fail_directory() {
  corrupt("the zip directory is damaged; copy the file again");
}

/// The end record is last, unless a comment of up to 64 KiB follows it.
std::uint64_t find_end_record(const ByteSource& archive) {
  for (const std::uint64_t reach : {zip::kEndSize, zip::kEndSize + 0xFFFF}) {
    const std::uint64_t start = archive.size() - std::min(reach, archive.size());
    const std::string tail = archive.read(start, archive.size() - start);
    if (tail.size() < zip::kEndSize) break;
    const std::size_t found = tail.rfind("PK\5\6", tail.size() - zip::kEndSize);
    if (found != std::string::npos) return start + found;
  }
  corrupt(
      "the file is truncated: the zip archive ends after {} bytes, before its directory; the save or the "
      "copy did not finish",
      archive.size());
}

struct CentralDirectory {
  std::uint64_t count;
  std::uint64_t size;
  std::uint64_t offset;
};

CentralDirectory locate_directory(const ByteSource& archive) {
  const std::uint64_t end = find_end_record(archive);
  if (end >= zip::kEnd64LocatorSize) {
    const std::string locator = archive.read(end - zip::kEnd64LocatorSize, zip::kEnd64LocatorSize);
    if (load<std::uint32_t>(locator.data()) == zip::kEnd64Locator) {
      const std::string record = archive.read(load<std::uint64_t>(&locator[8]), zip::kEnd64Size);
      if (load<std::uint32_t>(record.data()) != zip::kEnd64) fail_directory();
      return {load<std::uint64_t>(&record[32]), load<std::uint64_t>(&record[40]),
              load<std::uint64_t>(&record[48])};
    }
  }
  const std::string record = archive.read(end, zip::kEndSize);
  return {load<std::uint16_t>(&record[10]), load<std::uint32_t>(&record[12]),
          load<std::uint32_t>(&record[16])};
}

/// The zip64 field holds just those values that overflowed, in a fixed order.
void apply_zip64(Entry& entry, std::string_view extra) {
  while (extra.size() >= 4) {
    std::string_view field = extra.substr(4, load<std::uint16_t>(&extra[2]));
    const bool is_zip64 = load<std::uint16_t>(extra.data()) == zip::kZip64Field;
    extra.remove_prefix(4 + field.size());
    if (!is_zip64) continue;
    for (std::uint64_t* value : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*value != zip::kOverflow) continue;
      if (field.size() < sizeof *value) fail_directory();
      *value = load<std::uint64_t>(field.data());
      field.remove_prefix(sizeof *value);
    }
  }
}

Entry read_central_header(ByteReader& in) {
  if (in.number<std::uint32_t>() != zip::kCentralHeader) fail_directory();
  Entry entry;
  in.skip(4);  // versions
  entry.flags = in.number<std::uint16_t>();
  entry.method = in.number<std::uint16_t>();
  in.skip(4);  // time and date
  entry.crc = in.number<std::uint32_t>();
  entry.stored_size = in.number<std::uint32_t>();
  entry.size = in.number<std::uint32_t>();
  const auto name_size = in.number<std::uint16_t>();
  const auto extra_size = in.number<std::uint16_t>();
  const auto comment_size = in.number<std::uint16_t>();
  in.skip(8);  // disk and attributes
  entry.header_offset = in.number<std::uint32_t>();
  entry.name = in.take(name_size);
  apply_zip64(entry, in.take(extra_size));
  in.skip(comment_size);
  return entry;
}

/// Only the local header knows how much padding stands before the data.
std::uint64_t locate_data(const SourcePtr& archive, const Entry& entry) {
  const std::string header = archive->read(entry.header_offset, zip::kLocalHeaderSize + entry.name.size());
  if (load<std::uint32_t>(header.data()) != zip::kLocalHeader || !header.ends_with(entry.name) ||
      load<std::uint16_t>(&header[26]) != entry.name.size()) {
    fail(ErrorKind::corrupt, archive->name(),
         "the file is damaged: the header of zip record {} is missing; copy it again", entry.name);
  }
  const std::uint64_t offset = entry.header_offset + header.size() + load<std::uint16_t>(&header[28]);
  archive->require_range(offset, entry.stored_size);
  return offset;
}

/// Only the local header says where the data starts, so this assumes torch.save's padding. The parts of a
/// record then do not overlap, and its first and last part allow for other padding.
void announce_entry(const ByteSource& archive, const Entry& entry, std::uint64_t offset,
                    std::uint64_t count) {
  constexpr std::uint64_t kFieldStart = 4;
  const std::uint64_t header_end = entry.header_offset + zip::kLocalHeaderSize + entry.name.size();
  const std::uint64_t zip64_values =
      (entry.size >= zip::kOverflow ? 16U : 0U) + (entry.header_offset >= zip::kOverflow ? 8U : 0U);
  const std::uint64_t fields = kFieldStart + (zip64_values > 0 ? kFieldStart + zip64_values : 0);
  const std::uint64_t data = divide_up(header_end + fields, zip::kAlignment) * zip::kAlignment;
  archive.will_read(entry.header_offset, (offset == 0 ? data : header_end) - entry.header_offset);
  archive.will_read(data + offset, count + (offset + count == entry.stored_size ? zip::kAlignment : 0));
}

/// The bytes of an entry as the archive stores them. There is one for each tensor, so it is kept small.
class EntrySource final : public PartOfSource {
 public:
  EntrySource(SourcePtr archive, Entry entry) : archive_(std::move(archive)), entry_(std::move(entry)) {}

  std::string name() const override { return archive_->name(); }
  std::uint64_t size() const override { return entry_.stored_size; }
  bool has_latency() const override { return archive_->has_latency(); }
  const ByteSource& whole() const override { return *archive_; }
  std::uint64_t offset_in_whole() const override { return data_offset(); }

 private:
  std::uint64_t data_offset() const {
    if (data_offset_ == 0) data_offset_ = locate_data(archive_, entry_);
    return data_offset_;
  }

  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    archive_->read(data_offset() + offset, out);
  }

  void will_read_inside(std::uint64_t offset, std::uint64_t count) const override {
    const std::uint64_t known = data_offset_;
    known != 0 ? archive_->will_read(known + offset, count)
               : announce_entry(*archive_, entry_, offset, count);
  }

  SourcePtr archive_;
  Entry entry_;
  mutable std::atomic<std::uint64_t> data_offset_ = 0;
};

class DeflatedEntry final : public ByteSource {
 public:
  DeflatedEntry(SourcePtr stored, std::uint64_t size)
      : stored_(std::move(stored)), size_(size), data_([this] { return inflate_to_spill(stored_, size_); }) {}

  std::string name() const override { return stored_->name(); }
  std::uint64_t size() const override { return size_; }
  bool has_latency() const override { return stored_->has_latency(); }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    data_.get()->read(offset, out);
  }

  void will_read_inside(std::uint64_t /*offset*/, std::uint64_t /*count*/) const override {
    stored_->will_read(0, stored_->size());
  }

  SourcePtr stored_;
  std::uint64_t size_;
  Lazy<SourcePtr> data_;
};

}  // namespace

bool starts_like_zip(std::string_view head) {
  return head.starts_with("PK\3\4");
}

void announce_zip_directory(const SourcePtr& archive) {
  const CentralDirectory directory = locate_directory(*archive);
  archive->will_read(directory.offset, directory.size);
}

void ZipReader::announce(const Entry& entry) const {
  announce_entry(*archive_, entry, 0, entry.stored_size);
}

ZipReader::ZipReader(SourcePtr archive) : archive_(std::move(archive)) {
  const CentralDirectory directory = locate_directory(*archive_);
  ByteReader in(window(archive_, directory.offset, directory.size));
  constexpr std::uint64_t kSmallestHeader = 46;
  entries_.reserve(std::min(directory.count, directory.size / kSmallestHeader));
  while (entries_.size() < directory.count) entries_.push_back(read_central_header(in));
  by_name_.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    if (!by_name_.emplace(entry.name, &entry).second)
      corrupt("the zip archive has two records named {}", entry.name);
    // With set_crc32_options(False), torch.save leaves every CRC at zero.
    has_crcs_ = has_crcs_ || entry.crc != 0;
  }
}

const Entry* ZipReader::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : nullptr;
}

std::shared_ptr<const Storage> open_zip_entry(const SourcePtr& archive, const Entry& entry, bool has_crc) {
  if ((entry.flags & zip::kFlagEncrypted) != 0) unsupported("zip record {} is encrypted", entry.name);
  if (entry.method != zip::kStored && entry.method != zip::kDeflated) {
    unsupported(
        "zip record {} uses compression method {}, but only stored and deflated records are supported, as in "
        "PyTorch",
        entry.name, entry.method);
  }
  archive->require_range(entry.header_offset, entry.stored_size);
  if (entry.method == zip::kStored ? entry.size != entry.stored_size
                                   : entry.size / kMostInflation > entry.stored_size) {
    fail_directory();
  }
  SourcePtr bytes = std::make_shared<EntrySource>(archive, entry);
  if (entry.method == zip::kDeflated) bytes = std::make_shared<DeflatedEntry>(std::move(bytes), entry.size);
  return std::make_shared<Storage>(std::move(bytes), has_crc ? std::optional(entry.crc) : std::nullopt);
}

std::shared_ptr<const Storage> ZipReader::open(const Entry& entry) const {
  return open_zip_entry(archive_, entry, has_crcs_);
}

SourcePtr ZipReader::read(const Entry& entry) const {
  require_fit_for_parsing(entry);
  try {
    return verified_bytes(*open(entry));
  } catch (const Error& error) {
    throw with_context(error, {}, "record " + entry.name);
  }
}

void require_fit_for_parsing(const Entry& entry) {
  require_within(&Limits::pickle_bytes, entry.size, fmt::format("the size of zip record {}", entry.name));
  require_growth_within(&Limits::inflation, entry.stored_size, entry.size, 16 * kMiB,
                        fmt::format("the compression ratio of zip record {}", entry.name));
}

}  // namespace ckpt
