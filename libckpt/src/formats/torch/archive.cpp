#include "formats/torch/archive.hpp"

#include <memory_resource>
#include <span>
#include <unordered_map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/pt2/weights.hpp"
#include "formats/torch/readers.hpp"
#include "formats/torch/rebuild.hpp"
#include "formats/torch/script.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

TorchArchive::TorchArchive(const SourcePtr& file) : name_(file->name()), zip_(file) {
  if (!zip_.entries().empty()) {
    const std::string& first = zip_.entries().front().name;
    top_folder_ = first.substr(0, first.find('/') + 1);
  }
  if (has("model.json"))
    unsupported(
        "the file is a TorchScript archive from PyTorch 1.2 or older, which is not supported; load it in "
        "PyTorch and save its state_dict()");
  if (!has("data.pkl") && !is_exported())
    corrupt("the file is a zip archive without a data.pkl, so torch.save did not write it");
  for (const ZipReader::Entry& record : zip_.entries()) {
    if (!record.name.starts_with(top_folder_) && record.name.ends_with("/data.pkl"))
      ambiguous(
          "the zip archive holds several unzipped checkpoints, such as {} and {}; unzip it and open one of "
          "the folders",
          top_folder_ + "data.pkl", record.name);
  }
}

bool TorchArchive::has(std::string_view record) const {
  return zip_.find(top_folder_ + std::string(record)) != nullptr;
}

const ZipReader::Entry& TorchArchive::entry(std::string_view record) const {
  const ZipReader::Entry* found = zip_.find(top_folder_ + std::string(record));
  if (found == nullptr) corrupt("the zip record {} is missing", record);
  return *found;
}

std::string TorchArchive::read(std::string_view record) const {
  return zip_.read(entry(record))->read_all();
}

std::uint64_t TorchArchive::largest_in(std::string_view folder) const {
  const std::string start = top_folder_ + std::string(folder);
  std::uint64_t largest = 0;
  for (const ZipReader::Entry& record : zip_.entries()) {
    if (record.name.starts_with(start)) largest = std::max(largest, record.size);
  }
  return largest;
}

void TorchArchive::verify_other_records() const {
  const std::string storages = top_folder_ + "data/";
  for (const ZipReader::Entry& record : zip_.entries()) {
    if (!record.name.starts_with(storages) && record.name != top_folder_ + "data.pkl")
      zip_.open(record)->verify();
  }
}

bool TorchArchive::is_big_endian() const {
  return has("byteorder") && means_big_endian(read("byteorder"));
}

Value TorchArchive::load(Checkpoint& out) const {
  // torch.save writes the storages in the order that the pickle names them, which spares a search for each.
  const std::span<const ZipReader::Entry> entries = zip_.entries();
  std::size_t expected = 0;
  return load_archived_pickle(zip_.read(entry("data.pkl")), is_big_endian(), out,
                              [&](const std::string& key, std::uint64_t /*size*/) {
                                const std::string name = "data/" + key;
                                const bool is_next =
                                    expected < entries.size() && entries[expected].name == top_folder_ + name;
                                const ZipReader::Entry& found = is_next ? entries[expected] : entry(name);
                                expected = static_cast<std::size_t>(&found - entries.data()) + 1;
                                return zip_.open(found);
                              });
}

bool means_big_endian(std::string_view byte_order) {
  if (byte_order != "little" && byte_order != "big")
    corrupt("the file's byte order is \"{:.20}\", but it must be little or big", byte_order);
  return byte_order == "big";
}

Value load_archived_pickle(const SourcePtr& pickle, bool big_endian, Checkpoint& out,
                           const OpenStorage& open_storage) {
  Tree& tree = out.tree;
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<std::string, std::shared_ptr<const Storage>> storages(&arena);
  constexpr std::uint64_t kPickleBytesOfTensor = 100;
  storages.reserve(pickle->size() / kPickleBytesOfTensor);
  const auto load_storage = [&](Value id) {
    if (!id.is(Kind::tuple) || !id.at(0).is_string("storage"))
      unsupported(
          "the pickle refers to the external object {}, which is not a tensor's data and cannot be read",
          repr(id));
    const std::string key = key_text(id.at(2));
    const std::int64_t count = id.at(4).as_integer();
    std::shared_ptr<const Storage>& storage = storages[key];
    if (!storage)
      storage = open_storage(key, checked_multiply<std::uint64_t>(static_cast<std::uint64_t>(count),
                                                                  element_size(storage_dtype(id.at(1)))));
    return storage_value(tree, id.at(1), {.storage = storage, .big_endian = big_endian}, count,
                         id.at(3).text());
  };
  out.provenance->pickle_protocol =
      pickle_protocol(pickle->read(0, std::min<std::uint64_t>(pickle->size(), 2)));
  ByteReader in(pickle);
  return read_pickle(in, tree, tensor_hooks(tree, load_storage));
}

void announce_torch_zip_records(const SourcePtr& file) {
  const ZipReader zip(file);
  for (const ZipReader::Entry& entry : zip.entries()) {
    const std::string& name = entry.name;
    if (name.ends_with("/data.pkl") || name.ends_with("/byteorder") || name.ends_with(".py") ||
        name.ends_with(".json"))
      zip.announce(entry);
  }
}

void announce_torch_zip_scalars(const SourcePtr& file) {
  constexpr std::uint64_t kLargestScalar = 16;
  const ZipReader zip(file);
  for (const ZipReader::Entry& entry : zip.entries()) {
    if (entry.size <= kLargestScalar) zip.announce(entry);
  }
}

void read_torch_zip(const SourcePtr& file, Checkpoint& out) {
  const TorchArchive archive(file);
  if (archive.is_exported()) {
    read_exported_weights(file, out);
    return;
  }
  if (archive.has("constants.pkl")) {
    read_script_weights(archive, out);
    return;
  }
  out.root = archive.load(out);
  out.origin.format = Format::torch_zip;
  out.origin.layout = "torch.save (zip)";
}

}  // namespace ckpt
