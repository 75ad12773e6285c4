// Reads a truncated or damaged torch.save zip. The pickle comes first and gives each storage's size, so the
// storages can be found without the zip directory. If the directory survives, it is a second way to find
// them.
#include <map>

#include "base/fail.hpp"
#include "codecs/zip_scan.hpp"
#include "formats/torch/archive.hpp"
#include "formats/torch/readers.hpp"
#include "io/window.hpp"
#include "tensor/lost.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

using StoragePtr = std::shared_ptr<const Storage>;

constexpr std::string_view kPickleName = "data.pkl";

/// Without the top folder.
std::string record_name(const std::string& path) {
  return path.substr(path.find('/') + 1);
}

/// Ignores damage, including damage that makes a header look like an unsupported feature.
void try_to(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt && error.kind() != ErrorKind::unsupported) throw;
  }
}

class Salvager {
 public:
  Salvager(SourcePtr file, bool verifies_tensors)
      : file_(std::move(file)), scanner_(file_), verifies_tensors_(verifies_tensors) {}

  Value load(Checkpoint& out) {
    try_to([&] { add_from_directory(); });
    try_to([&] { scan_to_pickle(); });
    const StoragePtr record = sound_record(std::string(kPickleName), std::nullopt);
    if (!record)
      corrupt("nothing can be rescued: the pickle that describes the file's tensors is damaged or truncated");
    require_fit_for_parsing(
        {.name = std::string(kPickleName), .stored_size = file_->size(), .size = record->size()});
    const SourcePtr pickle = verified_bytes(*record);

    Checkpoint first_reading;
    std::ignore =
        load_archived_pickle(pickle, false, first_reading, [&](const std::string& key, std::uint64_t size) {
          sizes_.emplace("data/" + key, size);
          return std::make_shared<Storage>(lost_bytes(nullptr, size, {}));
        });
    try_to([&] { scan_rest(); });
    return load_archived_pickle(
        pickle, is_big_endian(), out,
        [&](const std::string& key, std::uint64_t size) { return storage_of("data/" + key, size); });
  }

 private:
  void add_from_directory() {
    const ZipReader zip(file_);
    for (std::size_t index = 0; const ZipReader::Entry& entry : zip.entries()) {
      const std::string name = record_name(entry.name);

      has_crcs_ = has_crcs_ || entry.crc != 0;
      try_to([&] { found_.emplace(name, zip.open(entry)); });
      // If its own header is gone, the data still ends a descriptor before the next one.
      if (++index == zip.entries().size() || entry.crc == 0) continue;
      for (const std::uint64_t descriptor : {16U, 24U}) {
        try_to([&] {
          found_.emplace(name, std::make_shared<Storage>(
                                   window(file_, zip.entries()[index].header_offset - descriptor - entry.size,
                                          entry.size),
                                   entry.crc));
        });
      }
    }
  }

  void scan_to_pickle() {
    while (const auto record = scanner_.next()) {
      has_crcs_ = has_crcs_ || record->entry.crc != 0;
      add(*record);
      if (record_name(record->entry.name) == kPickleName) return;
    }
  }

  void scan_rest() {
    const auto size_of = [&](const std::string& path) {
      const auto known = sizes_.find(record_name(path));
      return known == sizes_.end() ? std::nullopt : std::optional(known->second);
    };
    while (const auto record = scanner_.next(size_of)) add(*record);
  }

  void add(const ZipScanner::Record& record) {
    const std::string name = record_name(record.entry.name);
    if (!record.is_cut_off) {
      try_to([&] { found_.emplace(name, open_zip_entry(file_, record.entry, has_crcs_)); });
      return;
    }
    const std::uint64_t start = std::min(record.data_offset, file_->size());
    cut_off_ = {name, window(file_, start, std::min(record.entry.size, file_->size() - start))};
  }

  [[nodiscard]] StoragePtr sound_record(const std::string& name, std::optional<std::uint64_t> size) const {
    for (auto [at, end] = found_.equal_range(name); at != end; ++at) {
      const StoragePtr& storage = at->second;
      if (storage->size() == size.value_or(storage->size()) && storage->has_checksum() == has_crcs_ &&
          ((!verifies_tensors_ && name.starts_with("data/")) ||
           damage_in([&] { storage->verify(); }).empty()))
        return storage;
    }
    return nullptr;
  }

  [[nodiscard]] StoragePtr storage_of(const std::string& name, std::uint64_t size) const {
    if (StoragePtr sound = sound_record(name, size)) return sound;
    if (found_.contains(name))
      return std::make_shared<Storage>(lost_bytes(nullptr, size, "its data does not match its CRC"));
    // A view may lie wholly in what is left.
    if (cut_off_.first == name)
      return std::make_shared<Storage>(lost_bytes(cut_off_.second, size, std::string(kCutOff)));
    return std::make_shared<Storage>(lost_bytes(nullptr, size, "its zip record is missing or damaged"));
  }

  [[nodiscard]] bool is_big_endian() const {
    return sound_record("byteorder", std::string_view("big").size()) != nullptr;
  }

  SourcePtr file_;
  ZipScanner scanner_;
  bool verifies_tensors_;
  bool has_crcs_ = false;
  std::multimap<std::string, StoragePtr> found_;  // each place where a record may be
  std::pair<std::string, SourcePtr> cut_off_;
  std::map<std::string, std::uint64_t> sizes_;
};

void salvage_archive(const SourcePtr& file, Checkpoint& out, bool verifies_tensors) {
  // These archives need their code or their graph to name the tensors, so only the tensors' own bytes may be
  // damaged.
  bool is_program = false;
  try_to([&] {
    const TorchArchive archive(file);
    is_program = archive.has("constants.pkl") || archive.is_exported();
  });
  if (is_program) {
    read_torch_zip(file, out);
    return;
  }
  out.root = Salvager(file, verifies_tensors).load(out);
  out.origin.format = Format::torch_zip;
  out.origin.layout = "torch.save (zip)";
}

}  // namespace

void salvage_torch_zip(const SourcePtr& file, Checkpoint& out) {
  salvage_archive(file, out, /*verifies_tensors=*/true);
}

void probe_torch_zip(const SourcePtr& file, Checkpoint& out) {
  salvage_archive(file, out, /*verifies_tensors=*/false);
}

}  // namespace ckpt
