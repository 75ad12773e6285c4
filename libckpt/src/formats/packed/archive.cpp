#include "formats/packed/archive.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/crc.hpp"
#include "codecs/plane_codec.hpp"

namespace ckpt::packed {
namespace {

constexpr std::size_t kCachedBlocks = 48;

class PackedFile final : public ByteSource {
 public:
  PackedFile(std::shared_ptr<const Archive> archive, const FileRecord& record, std::string name)
      : archive_(std::move(archive)), record_(&record), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return record_->size; }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    archive_->read(*record_, offset, out);
  }

  std::shared_ptr<const Archive> archive_;
  const FileRecord* record_;
  std::string name_;
};

}  // namespace

FileSet Archive::files() const {
  FileSet set{file_->name(), index_.is_folder, {}, {index_.folders.begin(), index_.folders.end()}};
  for (const FileRecord& record : index_.files) {
    set.files.emplace(record.name, std::make_shared<PackedFile>(
                                       shared_from_this(), record,
                                       index_.is_folder ? set.name + '/' + record.name : set.name));
  }
  return set;
}

bool Archive::decode(const Block& block, std::span<std::byte> out) const {
  if (block.kind == Block::Kind::same_as_base) {
    base_->file(block.base_file).read(block.base_offset, out);
  } else {
    // Not held across a read of the base, which may be packed too.
    thread_local Buffer stored_buffer;
    const std::span<std::byte> stored = stored_buffer.take(block.stored_size);
    file_->read(block.stored_offset, stored);
    if (!decode_planes(block.layout, stored, out)) return false;
  }
  if (block.kind == Block::Kind::difference) {
    Buffer buffer;
    const std::span<std::byte> earlier = buffer.take(block.size);
    base_->file(block.base_file).read(block.base_offset, earlier);
    add_base(block.layout.width, earlier, out);
  }
  if (crc_of(out) == block.crc) return true;
  if (block.kind != Block::Kind::plain) base_->verify(block.base_file);
  return false;
}

void Archive::decode_or_throw(const Block& block, std::span<std::byte> out) const {
  if (!decode(block, out))
    fail(ErrorKind::corrupt, file_->name(),
         "the packed file is damaged: the block at byte {} fails its checksum; copy the file again",
         block.stored_offset);
}

Archive::Decoded Archive::cached(const Block& block) const {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(recent_, &block, &std::pair<const Block*, Decoded>::first);
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return found->second;
    }
  }
  const auto bytes = std::make_shared<std::string>(block.size, '\0');
  decode_or_throw(block, writable_bytes_of(*bytes));
  const std::scoped_lock lock(mutex_);
  recent_.emplace_front(&block, bytes);
  if (recent_.size() > kCachedBlocks) recent_.pop_back();
  return bytes;
}

void Archive::read(const FileRecord& file, std::uint64_t offset, std::span<std::byte> out) const {
  for (auto block = std::prev(std::ranges::upper_bound(file.blocks, offset, {}, &Block::offset));
       !out.empty(); ++block) {
    const std::uint64_t skipped = offset - block->offset;
    const std::span<std::byte> part = out.first(std::min<std::uint64_t>(out.size(), block->size - skipped));
    if (part.size() == block->size) {
      decode_or_throw(*block, part);
    } else {
      std::memcpy(part.data(), cached(*block)->data() + skipped, part.size());
    }
    offset += part.size();
    out = out.subspan(part.size());
  }
}

}  // namespace ckpt::packed
