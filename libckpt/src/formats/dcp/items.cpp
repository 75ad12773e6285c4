#include "formats/dcp/items.hpp"

#include <mutex>
#include <ranges>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "codecs/decompress.hpp"
#include "formats/file.hpp"
#include "formats/safetensors.hpp"
#include "io/window.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/subclasses.hpp"
#include "stream/soundness.hpp"
#include "tensor/lost.hpp"
#include "tensor/pieces.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"

namespace ckpt::dcp {

namespace {

/// Objects, and tensors that several ranks saved.
std::vector<std::pair<const Entry*, ItemPlace>> items_read_on_opening(std::span<const Entry> entries,
                                                                      std::span<const Entry* const> more) {
  std::vector<const Entry*> chosen(more.begin(), more.end());
  for (const Entry& entry : entries) {
    if (!entry.dtype || !entry.replicas.empty()) chosen.push_back(&entry);
  }
  std::vector<std::pair<const Entry*, ItemPlace>> items;
  for (const Entry* entry : chosen) {
    for (const auto* chunks : {&entry->chunks, &entry->replicas}) {
      for (const Chunk& chunk : *chunks) items.emplace_back(entry, chunk.location);
    }
  }
  return items;
}

Tensor plain_tensor_in(Value item) {
  const Value plain = without_training_wrapper(item);
  if (plain.is(Kind::object) && is_tensor_like(plain))
    unsupported("the tensor was saved as a {}, whose values only its own Python code can compute",
                subclass_name(plain));
  return plain.tensor();
}

}  // namespace

class Items::File {
 public:
  explicit File(SourcePtr source) : source_(std::move(source)) {}

  const ByteSource& source() const { return *source_; }

  SourcePtr bytes_of(const ItemPlace& location) const {
    return window(source_, location.offset, location.length);
  }

  /// An item is a whole torch.save file.
  Checkpoint open_item(const ItemPlace& location) const {
    const SourcePtr stored = bytes_of(location);
    return read_file(location.zstd ? unzstd_to_spill(stored) : stored);
  }

  Tensor open_chunk(const std::string& name, const ItemPlace& location) {
    // With a safetensors payload, every tensor's offset is the start of one blob that runs to the file's end.
    const SourcePtr rest = window(source_, location.offset, source_->size() - location.offset);
    if (location.zstd || !starts_like_safetensors(head_of(*rest)))
      return plain_tensor_in(open_item(location).root);
    const std::scoped_lock lock(mutex_);
    if (payload_.empty()) {
      for (auto& [key, tensor] : read_safetensors(rest).tensors)
        payload_.emplace(std::move(key), std::move(tensor));
    }
    const auto found = payload_.find(name);
    if (found == payload_.end())
      corrupt("the metadata lists this file for the tensor, but the file does not contain it");
    return found->second;
  }

 private:
  SourcePtr source_;
  std::mutex mutex_;
  std::map<std::string, Tensor> payload_;
};

std::shared_ptr<Items::File> Items::file_of(const ItemPlace& location) {
  auto found = files_.find(location.file);
  if (found == files_.end()) {
    if (location.file.find('/') == std::string::npos && !folder_.has_file(location.file)) {
      fail(ErrorKind::corrupt, folder_.name(), "shard {} is missing", location.file);
    }
    found =
        files_.emplace(location.file, std::make_shared<File>(folder_.directory->file(location.file))).first;
  }
  found->second->source().require_range(location.offset, location.length);
  return found->second;
}

void Items::announce(std::span<const Entry> entries, std::span<const Entry* const> more) {
  std::map<std::string, SourcePtr> files;
  std::vector<std::pair<const Entry*, ItemPlace>> needed;
  for (const auto& [entry, item] : items_read_on_opening(entries, more)) {
    if (!folder_.has_file(item.file)) continue;
    SourcePtr& file = files[item.file];
    if (!file) file = folder_.directory->file(item.file);
    if (!file->has_latency()) return;
    // load() reports a file that is too short.
    if (item.offset > file->size() || item.length > file->size() - item.offset) continue;
    needed.emplace_back(entry, item);
    announce_ends(*window(file, item.offset, item.length));
    file->will_read(item.offset, kHeadSize);
  }
  std::vector<SourcePtr> items;
  std::vector<std::pair<const Entry*, ItemPlace>> in_payloads;
  for (const auto& [entry, item] : needed) {
    const SourcePtr& file = files.at(item.file);
    const SourcePtr rest = window(file, item.offset, file->size() - item.offset);
    const bool is_in_payload = entry->dtype && starts_like_safetensors(head_of(*rest));
    items.push_back(is_in_payload ? rest : window(file, item.offset, item.length));
    if (is_in_payload && element_count(entry->shape) == 1) in_payloads.emplace_back(entry, item);
  }
  announce_metadata(items);
  for (const auto& [entry, item] : in_payloads)
    std::ignore = damage_in([&] { file_of(item)->open_chunk(entry->name, item).source().will_read(0, 1); });
}

BadShards Items::bad_files(std::span<const Entry> entries, const RunOptions& run) {
  BadShards bad;
  std::vector<NamedTensor> chunks;  // by the names of their files
  for (const Entry& entry : entries) {
    for (const Chunk& chunk : entry.chunks) {
      const std::string& file = chunk.location.file;
      if (bad.contains(file)) continue;
      Tree scratch;
      const std::string damage = !folder_.has_file(file)
                                     ? "it is missing"
                                     : damage_in(
                                           [&] {
                                             const Value item =
                                                 load_sound({.name = entry.name,
                                                             .dtype = entry.dtype,
                                                             .shape = chunk.shape,
                                                             .chunks = {{.origin = Shape(chunk.shape.size()),
                                                                         .shape = chunk.shape,
                                                                         .location = chunk.location}}},
                                                            scratch);
                                             for (const NamedTensor& named : list_tensors(item))
                                               chunks.push_back({file, named.tensor});
                                           },
                                           join_path(folder_.name(), file));
      if (!damage.empty()) bad.emplace(file, damage);
    }
  }
  const std::vector<std::string> damage = find_damage(chunks, {}, run);
  for (std::size_t index = 0; index < chunks.size(); ++index) {
    if (!damage[index].empty()) bad.emplace(chunks[index].name, "its data is damaged");
  }
  return bad;
}

std::string Items::file_name(const Chunk& chunk) const {
  return files_.at(chunk.location.file)->source().name();
}

Value Items::load(const Entry& entry, Tree& tree) {
  if (!folder_.is_salvaging()) return in_tensor(entry.name, [&] { return load_sound(entry, tree); });
  Value value;
  const std::string damage = damage_in([&] { value = load_sound(entry, tree); }, folder_.name());
  if (damage.empty()) return value;
  return tree.tensor(entry.dtype ? lost_tensor(*entry.dtype, entry.shape, damage) : lost_value(damage));
}

Value Items::load_sound(const Entry& entry, Tree& tree) {
  if (!entry.dtype) {
    const ItemPlace& location = entry.chunks.front().location;
    const Checkpoint item = file_of(location)->open_item(location);
    folder_.classes->add(item.tree);
    return tree.copy(item.root);
  }
  std::vector<Piece> pieces;
  for (const Chunk& chunk : entry.chunks) {
    const auto open = [file = file_of(chunk.location), name = entry.name, location = chunk.location] {
      return file->open_chunk(name, location);
    };
    pieces.push_back(
        {deferred(*entry.dtype, chunk.shape, file_of(chunk.location)->bytes_of(chunk.location), open),
         chunk.origin});
  }
  return tree.tensor(assemble(*entry.dtype, entry.shape, std::move(pieces),
                              [&](std::size_t index) { return file_name(entry.chunks[index]); }));
}

}  // namespace ckpt::dcp
