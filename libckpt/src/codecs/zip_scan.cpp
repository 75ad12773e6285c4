#include "codecs/zip_scan.hpp"

#include "base/bytes.hpp"
#include "codecs/zip_format.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kHeaderSignature = "PK\3\4";
constexpr std::string_view kDescriptorSignature = "PK\7\x08";
/// The signature, the CRC, and the low half of the stored size.
constexpr std::size_t kDescriptorStart = 12;

}  // namespace

std::string ZipScanner::peek(std::uint64_t offset, std::uint64_t most) const {
  return offset >= archive_->size() ? "" : archive_->read(offset, std::min(most, archive_->size() - offset));
}

std::optional<std::uint64_t> ZipScanner::find(std::string_view signature, std::uint64_t from) const {
  // It is usually a few bytes away.
  for (std::uint64_t reach = 64; from < archive_->size();
       from += reach, reach = std::min<std::uint64_t>(2 * reach, kBlockSize)) {
    if (const std::size_t found = peek(from, reach + signature.size() - 1).find(signature);
        found != std::string::npos)
      return from + found;
  }
  return std::nullopt;
}

std::optional<ZipScanner::Record> ZipScanner::read_header(std::uint64_t offset) const {
  const std::string header = peek(offset, zip::kLocalHeaderSize);
  if (header.size() < zip::kLocalHeaderSize) return std::nullopt;
  const auto name_size = load<std::uint16_t>(&header[26]);
  return Record{{.name = peek(offset + header.size(), name_size),
                 .header_offset = offset,
                 .stored_size = load<std::uint32_t>(&header[18]),
                 .size = load<std::uint32_t>(&header[22]),
                 .crc = load<std::uint32_t>(&header[14]),
                 .method = load<std::uint16_t>(&header[8]),
                 .flags = load<std::uint16_t>(&header[6])},
                offset + header.size() + name_size + load<std::uint16_t>(&header[28])};
}

std::optional<std::uint64_t> ZipScanner::size_by_descriptor(std::uint64_t data_offset) const {
  for (auto at = find(kDescriptorSignature, data_offset); at; at = find(kDescriptorSignature, *at + 1)) {
    const std::string descriptor = peek(*at, kDescriptorStart);
    if (descriptor.size() == kDescriptorStart &&
        load<std::uint32_t>(&descriptor[8]) == static_cast<std::uint32_t>(*at - data_offset))
      return *at - data_offset;
  }
  return std::nullopt;
}

bool ZipScanner::take_descriptor(Record& record, std::uint64_t size) const {
  record.entry.size = record.entry.stored_size = size;
  const std::string descriptor = peek(checked_add(record.data_offset, size), 8);
  record.is_cut_off = descriptor.size() < 8;
  if (!record.is_cut_off) record.entry.crc = load<std::uint32_t>(&descriptor[4]);
  return kDescriptorSignature.starts_with(descriptor.substr(0, 4));
}

std::optional<ZipScanner::Record> ZipScanner::next(const SizeOf& size_of) {
  while (const std::optional<std::uint64_t> start = find(kHeaderSignature, position_)) {
    position_ = *start + kHeaderSignature.size();
    std::optional<Record> record = read_header(*start);
    if (!record) break;
    const ZipReader::Entry& entry = record->entry;
    if ((entry.flags & zip::kFlagDescriptor) == 0) {
      position_ = record->data_offset + entry.stored_size;
      if (position_ <= archive_->size()) return record;
      break;
    }
    if (entry.method != zip::kStored) continue;
    std::optional<std::uint64_t> size = size_of ? size_of(entry.name) : std::nullopt;
    if (!size && !size_of) size = size_by_descriptor(record->data_offset);
    if (!size && !size_of) break;
    // A name that the caller does not expect is a short record of PyTorch's, or a damaged name.
    if (!size) size = peek(record->data_offset, 256).find(kDescriptorSignature);
    if (*size == std::string::npos) continue;
    position_ = checked_add(record->data_offset, *size);
    if (take_descriptor(*record, *size)) return record;
  }
  position_ = archive_->size();
  return std::nullopt;
}

}  // namespace ckpt
