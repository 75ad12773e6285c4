#include "codecs/zip_writer.hpp"

#include <algorithm>
#include <optional>

#include "base/bytes.hpp"
#include "base/crc.hpp"
#include "codecs/zip_format.hpp"
#include "stream/shared_blocks.hpp"

namespace ckpt {
namespace {

constexpr std::uint16_t kVersionNeeded = 45;  // zip64
constexpr std::uint16_t kFirstOfJanuary1980 = 0x21;
constexpr std::uint16_t kPaddingField = 0x4246;  // "FB"

struct Placed {
  std::string name;
  std::uint64_t size = 0;
  std::uint64_t header_offset = 0;
  std::uint64_t descriptor_offset = 0;
  std::uint64_t directory_offset = 0;   ///< Of its entry in the central directory.
  std::optional<std::uint32_t> tensor;  ///< Its position in the plan, if its CRC is not known in advance.
  std::uint32_t known_crc = 0;

  std::uint32_t crc(std::span<const std::uint32_t> of_tensors) const {
    return tensor ? of_tensors[*tensor] : known_crc;
  }

  bool large() const { return size >= zip::kOverflow; }
  bool far() const { return header_offset >= zip::kOverflow; }
  bool has_descriptor() const { return size > 0; }
};

std::uint64_t clipped(std::uint64_t value) {
  return std::min<std::uint64_t>(value, zip::kOverflow);
}

std::string extra_field(std::uint16_t id, std::string_view content) {
  std::string field;
  append<std::uint16_t>(field, id);
  append<std::uint16_t>(field, content.size());
  return field.append(content);
}

std::string zip64_field(const Placed& record) {
  std::string values;
  if (record.large()) {
    append<std::uint64_t>(values, record.size);
    append<std::uint64_t>(values, record.size);
  }
  if (record.far()) append<std::uint64_t>(values, record.header_offset);
  return values.empty() ? values : extra_field(zip::kZip64Field, values);
}

/// The fields that the local and the central header have in common.
void append_description(std::string& out, const Placed& record, std::uint32_t crc, std::uint64_t size,
                        std::size_t extra_size) {
  append<std::uint16_t>(out, kVersionNeeded);
  append<std::uint16_t>(out, zip::kFlagUtf8 | (record.has_descriptor() ? zip::kFlagDescriptor : 0U));
  append<std::uint16_t>(out, zip::kStored);
  append<std::uint16_t>(out, 0);  // time
  append<std::uint16_t>(out, kFirstOfJanuary1980);
  append<std::uint32_t>(out, crc);
  append<std::uint32_t>(out, clipped(size));
  append<std::uint32_t>(out, clipped(size));
  append<std::uint16_t>(out, record.name.size());
  append<std::uint16_t>(out, extra_size);
}

/// `to_line_up` may be null.
std::string local_header(const Placed& record, const Tensor* to_line_up) {
  std::string extra = zip64_field(record);
  const std::uint64_t unpadded =
      record.header_offset + zip::kLocalHeaderSize + record.name.size() + extra.size() + 4;
  std::uint64_t padding = (zip::kAlignment - (unpadded % zip::kAlignment)) % zip::kAlignment;
  if (to_line_up != nullptr) padding += padding_to_share(*to_line_up, unpadded + padding, zip::kAlignment);
  extra += extra_field(kPaddingField, std::string(padding, 'Z'));
  std::string header;
  header.reserve(unpadded - record.header_offset + padding);
  append<std::uint32_t>(header, zip::kLocalHeader);
  append_description(header, record, 0, 0, extra.size());
  header.append(record.name).append(extra);
  return header;
}

std::string descriptor(const Placed& record, std::uint32_t crc) {
  std::string out;
  append<std::uint32_t>(out, zip::kDataDescriptor);
  append<std::uint32_t>(out, crc);
  for (int copy = 0; copy < 2; ++copy) {
    record.large() || record.far() ? append<std::uint64_t>(out, record.size)
                                   : append<std::uint32_t>(out, record.size);
  }
  return out;
}

void append_central_header(std::string& out, const Placed& record, std::uint32_t crc) {
  const std::string extra = zip64_field(record);
  append<std::uint32_t>(out, zip::kCentralHeader);
  append<std::uint16_t>(out, kVersionNeeded);  // made by
  append_description(out, record, crc, record.size, extra.size());
  out.append(10, '\0');  // comment, disk and attributes
  append<std::uint32_t>(out, clipped(record.header_offset));
  out.append(record.name).append(extra);
}

std::string end_records(std::uint64_t count, std::uint64_t directory_offset, std::uint64_t directory_size) {
  std::string out;
  append<std::uint32_t>(out, zip::kEnd64);
  append<std::uint64_t>(out, zip::kEnd64Size - 12);
  append<std::uint16_t>(out, kVersionNeeded);
  append<std::uint16_t>(out, kVersionNeeded);
  out.append(8, '\0');  // disks
  for (const std::uint64_t value : {count, count, directory_size, directory_offset})
    append<std::uint64_t>(out, value);

  append<std::uint32_t>(out, zip::kEnd64Locator);
  append<std::uint32_t>(out, 0);  // disk
  append<std::uint64_t>(out, directory_offset + directory_size);
  append<std::uint32_t>(out, 1);  // number of disks

  append<std::uint32_t>(out, zip::kEnd);
  out.append(4, '\0');  // disks
  for (int copy = 0; copy < 2; ++copy) append<std::uint16_t>(out, std::min<std::uint64_t>(count, 0xFFFF));
  append<std::uint32_t>(out, clipped(directory_size));
  append<std::uint32_t>(out, clipped(directory_offset));
  append<std::uint16_t>(out, 0);  // comment
  return out;
}

/// The records whose bytes at `offset` may overlap those from `begin` to `end`.
std::span<const Placed> overlapping(std::span<const Placed> records, std::uint64_t Placed::* offset,
                                    std::uint64_t begin, std::uint64_t end) {
  const auto after = std::ranges::upper_bound(records, begin, {}, offset);
  return {after - (after == records.begin() ? 0 : 1), std::ranges::lower_bound(records, end, {}, offset)};
}

std::vector<FilePlan::Patch> crc_patches(std::span<const Placed> records, std::span<const std::uint32_t> crcs,
                                         std::uint64_t begin, std::uint64_t end) {
  std::vector<FilePlan::Patch> patches;
  for (const Placed& record : overlapping(records, &Placed::descriptor_offset, begin, end)) {
    if (record.tensor && record.has_descriptor())
      patches.push_back({record.descriptor_offset, descriptor(record, record.crc(crcs))});
  }
  if (const auto listed = overlapping(records, &Placed::directory_offset, begin, end); !listed.empty()) {
    patches.push_back({listed.front().directory_offset});
    for (const Placed& record : listed) append_central_header(patches.back().bytes, record, record.crc(crcs));
  }
  return patches;
}

Placed add_zip_record(FilePlan& plan, ZipRecord record, bool for_reflink) {
  const std::string* text = std::get_if<std::string>(&record.content);
  auto* tensor = std::get_if<NamedTensor>(&record.content);
  Placed placed{std::move(record.name), text != nullptr ? text->size() : tensor->tensor.byte_size(),
                plan.size()};
  plan.add_bytes(local_header(placed, for_reflink && tensor != nullptr ? &tensor->tensor : nullptr));
  if (text != nullptr) {
    placed.known_crc = crc_of(bytes_of(*text));
    plan.add_bytes(*text);
  } else {
    placed.tensor = static_cast<std::uint32_t>(plan.tensors().size());
    plan.add_tensor(std::move(*tensor));
  }
  placed.descriptor_offset = plan.size();
  if (placed.has_descriptor()) plan.add_bytes(descriptor(placed, placed.known_crc));
  return placed;
}

}  // namespace

FilePlan plan_zip(std::vector<ZipRecord> records, bool for_reflink) {
  FilePlan plan;
  std::vector<Placed> placed;
  placed.reserve(records.size());
  for (ZipRecord& record : records) placed.push_back(add_zip_record(plan, std::move(record), for_reflink));
  records = std::vector<ZipRecord>();

  const std::uint64_t directory_offset = plan.size();
  std::string header;
  for (Placed& record : placed) {
    record.directory_offset = plan.size();
    header.clear();
    append_central_header(header, record, record.known_crc);
    plan.add_bytes(header);
  }
  plan.add_bytes(end_records(placed.size(), directory_offset, plan.size() - directory_offset));
  plan.set_patcher(
      [placed = std::move(placed)](std::span<const std::uint32_t> crcs, std::uint64_t begin,
                                   std::uint64_t end) { return crc_patches(placed, crcs, begin, end); });
  return plan;
}

}  // namespace ckpt
