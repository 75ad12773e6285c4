#include "formats/torch/writer.hpp"

#include "codecs/zip_format.hpp"
#include "codecs/zip_writer.hpp"
#include "formats/torch/storage_layout.hpp"
#include "formats/torch/tensor_calls.hpp"

namespace ckpt {
namespace {

// Not the output's stem, as torch.save has it: the bytes must not depend on the file's name.
constexpr const char* kTopFolder = "archive/";

ZipRecord text_record(const std::string& name, std::string text) {
  return {kTopFolder + name, std::move(text)};
}

/// A large pickle may refer to data that is still in its file.
ZipRecord pickle_record(const SourcePtr& pickle) {
  const auto size = static_cast<std::int64_t>(pickle->size());
  if (pickle->size() <= kKiB) return text_record("data.pkl", pickle->read_all());
  return {std::string(kTopFolder) + "data.pkl",
          NamedTensor{{}, Tensor::from_source(DType::uint8, {size}, pickle)}};
}

std::vector<ZipRecord> zip_records(Value root, bool trim_storages, std::string_view label) {
  StorageLayout layout(root, trim_storages);
  // Keys are given in the order of first use, which `.format_version` 1 promises.
  std::vector<std::size_t> used;
  std::vector<std::optional<std::size_t>> keys(layout.records().size());
  const auto write_id = [&](Pickler& out, std::size_t index) {
    const StorageLayout::Record& record = layout.records()[index];
    out.once(&record, [&] {
      if (!keys[index]) {
        keys[index] = used.size();
        used.push_back(index);
      }
      const std::uint64_t count =
          record.content.tensor.byte_size() / element_size(record.dtype.value_or(DType::uint8));
      write_storage_id(out, record.dtype, std::to_string(*keys[index]), record.device,
                       static_cast<std::int64_t>(count));
    });
  };
  const auto write_tensor = [&](Pickler& out, Value value) {
    if (!value.tensor().has_data()) {
      write_rebuild_call(out, value.tensor_object(), {}, {});
      return;
    }
    const StorageLayout::Placement& placement = layout.placement(value);
    const auto write_storage = [&] { write_id(out, placement.record); };
    value.is(Kind::storage)
        ? write_storage()
        : write_rebuild_call(out, value.tensor_object(), std::ref(write_storage), placement.view);
  };

  std::vector<ZipRecord> records = {
      pickle_record(Pickler::pickle([root](Pickler& out) { out.write(root); }, write_tensor)),
      text_record(".format_version", "1"),
      text_record(".storage_alignment", std::to_string(zip::kAlignment)),
      text_record("byteorder", "little"),
  };
  records.reserve(records.size() + used.size() + 1);
  for (std::size_t key = 0; key < used.size(); ++key) {
    NamedTensor content = layout.take_content(used[key]);
    if (!label.empty()) content.name = label;
    records.push_back({fmt::format("{}data/{}", kTopFolder, key), std::move(content)});
  }
  records.push_back(text_record("version", "3\n"));
  return records;
}

}  // namespace

FilePlan plan_torch_zip(Value root, bool trim_storages, std::string_view label) {
  return plan_zip(zip_records(root, trim_storages, label));
}

FilePlan plan_torch_zip_for_reflink(Value root, bool trim_storages) {
  std::vector<ZipRecord> records = zip_records(root, trim_storages, {});
  // That record would tell torch.load that it may compute where the others lie.
  std::erase_if(records, [](const ZipRecord& record) { return record.name.ends_with("/.format_version"); });
  return plan_zip(std::move(records), /*for_reflink=*/true);
}

}  // namespace ckpt
