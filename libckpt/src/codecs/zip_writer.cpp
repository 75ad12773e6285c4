#include "codecs/zip_writer.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "codecs/zip_format.hpp"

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

std::string local_header(const Placed& record) {
  std::string extra = zip64_field(record);
  const std::uint64_t unpadded =
      record.header_offset + zip::kLocalHeaderSize + record.name.size() + extra.size() + 4;
  extra += extra_field(kPaddingField,
                       std::string((kZipAlignment - (unpadded % kZipAlignment)) % kZipAlignment, 'Z'));
  std::string header;
  append<std::uint32_t>(header, zip::kLocalHeader);
  append_description(header, record, 0, 0, extra.size());
  return header + record.name + extra;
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

std::string central_directory(const std::vector<Placed>& records, std::span<const std::uint32_t> crcs) {
  std::string out;
  for (std::size_t index = 0; index < records.size(); ++index) {
    const Placed& record = records[index];
    const std::string extra = zip64_field(record);
    append<std::uint32_t>(out, zip::kCentralHeader);
    append<std::uint16_t>(out, kVersionNeeded);  // made by
    append_description(out, record, crcs[index], record.size, extra.size());
    out.append(10, '\0');  // comment, disk and attributes
    append<std::uint32_t>(out, clipped(record.header_offset));
    out += record.name + extra;
  }
  return out;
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

}  // namespace

FilePlan plan_zip(std::vector<ZipRecord> records) {
  FilePlan plan;
  std::vector<Placed> placed;
  for (ZipRecord& record : records) {
    Placed& at =
        placed.emplace_back(Placed{std::move(record.name), record.content.tensor.byte_size(), plan.size()});
    plan.add_bytes(local_header(at));
    plan.add_tensor(std::move(record.content));
    at.descriptor_offset = plan.size();
    if (at.has_descriptor()) plan.add_bytes(descriptor(at, 0));
  }
  const std::uint64_t directory_offset = plan.size();
  plan.add_bytes(central_directory(placed, std::vector<std::uint32_t>(placed.size())));
  plan.add_bytes(end_records(placed.size(), directory_offset, plan.size() - directory_offset));

  plan.set_patcher([placed = std::move(placed), directory_offset](std::span<const std::uint32_t> crcs,
                                                                  std::uint64_t begin, std::uint64_t end) {
    std::vector<FilePlan::Patch> patches;
    const auto after = std::ranges::upper_bound(placed, begin, {}, &Placed::header_offset);
    for (auto index = static_cast<std::size_t>(after - placed.begin()) - 1;
         index < placed.size() && placed[index].descriptor_offset < end; ++index) {
      const Placed& record = placed[index];
      if (record.has_descriptor())
        patches.push_back({record.descriptor_offset, descriptor(record, crcs[index])});
    }
    if (end > directory_offset) patches.push_back({directory_offset, central_directory(placed, crcs)});
    return patches;
  });
  return plan;
}

}  // namespace ckpt
