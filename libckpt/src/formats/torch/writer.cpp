#include "formats/torch/writer.hpp"

#include "codecs/pickle.hpp"
#include "codecs/zip_writer.hpp"
#include "formats/torch/rebuild.hpp"
#include "formats/torch/storage_layout.hpp"

namespace ckpt {
namespace {

// Not the output's stem, as torch.save has it: the bytes must not depend on the file's name.
constexpr const char* kTopFolder = "archive/";

ZipRecord record_of(const std::string& name, const SourcePtr& bytes) {
  return {kTopFolder + name,
          {{}, Tensor::from_source(DType::uint8, {static_cast<std::int64_t>(bytes->size())}, bytes)}};
}

ZipRecord text_record(const std::string& name, std::string text) {
  return record_of(name, memory_source({}, std::move(text)));
}

}  // namespace

FilePlan plan_torch_zip(Value root, bool trim_storages, std::string_view label) {
  const StorageLayout layout(root, trim_storages);
  Tree calls;
  std::vector<ZipRecord> storages;
  std::vector<Value> ids(layout.records().size());

  // Keys are given in the order of first use, which `.format_version` 1 promises.
  const auto id_of = [&](std::size_t index) {
    if (ids[index].is_none()) {
      const StorageLayout::Record& record = layout.records()[index];
      const std::string key = std::to_string(storages.size());
      const std::uint64_t count =
          record.content.tensor.byte_size() / element_size(record.dtype.value_or(DType::uint8));
      ids[index] = storage_id(calls, record.dtype, key, record.device, static_cast<std::int64_t>(count));
      storages.push_back({kTopFolder + ("data/" + key), record.content});
      if (!label.empty()) storages.back().content.name = label;
    }
    return ids[index];
  };
  const SourcePtr pickle = write_pickle(root, [&](Value value) {
    if (!value.tensor().has_data()) return rebuild_call(calls, value.tensor_object(), {}, {});
    const StorageLayout::Placement& placement = layout.placement(value);
    const Value id = id_of(placement.record);
    return value.is(Kind::storage) ? id : rebuild_call(calls, value.tensor_object(), id, placement.view);
  });

  std::vector<ZipRecord> records = {
      record_of("data.pkl", pickle),
      text_record(".format_version", "1"),
      text_record(".storage_alignment", std::to_string(kZipAlignment)),
      text_record("byteorder", "little"),
  };
  std::ranges::move(storages, std::back_inserter(records));
  records.push_back(text_record("version", "3\n"));
  return plan_zip(std::move(records));
}

}  // namespace ckpt
