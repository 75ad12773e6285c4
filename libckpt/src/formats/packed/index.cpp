#include "formats/packed/index.hpp"

#include <algorithm>
#include <map>

#include "base/crc.hpp"
#include "base/fail.hpp"
#include "codecs/plane_codec.hpp"
#include "io/byte_reader.hpp"
#include "io/file_set.hpp"
#include "io/storage.hpp"
#include "io/window.hpp"

namespace ckpt::packed {
namespace {

// As in PNG, the odd bytes show a copy that changed line ends or dropped the high bit.
constexpr std::string_view kMagic =
    "\x89"
    "CKZ\r\n\x1a\n";
constexpr std::uint32_t kVersion = 1;
constexpr std::uint64_t kHeaderSize = kMagic.size() + sizeof kVersion;
constexpr std::uint64_t kTrailerSize = 12 + kMagic.size();
constexpr std::uint32_t kLargestBlock = 512 * kKiB;

void append_text(std::string& out, std::string_view text) {
  append<std::uint32_t>(out, text.size());
  out += text;
}

void append_file(std::string& out, const FileRecord& file) {
  append_text(out, file.name);
  append<std::uint64_t>(out, file.size);
  out.append(reinterpret_cast<const char*>(file.sha256.data()), file.sha256.size());
}

void append_block(std::string& out, const Block& block) {
  append<std::uint32_t>(out, block.size);
  append<std::uint32_t>(out, block.stored_size);
  append<std::uint32_t>(out, block.crc);
  append<std::uint8_t>(out, block.layout.width);
  append<std::uint8_t>(out, block.layout.moves_sign);
  append<std::uint8_t>(out, static_cast<std::uint8_t>(block.kind));
  if (block.kind == Block::Kind::plain) return;
  append<std::uint32_t>(out, block.base_file);
  append<std::uint64_t>(out, block.base_offset);
}

/// Counts are never trusted: each entry has to be read before there is room for it.
class IndexReader {
 public:
  IndexReader(const SourcePtr& bytes, std::uint64_t end_of_blocks)
      : in_(bytes), size_(bytes->size()), end_of_blocks_(end_of_blocks) {}

  Index read() {
    index_.is_folder = flag();
    index_.base_name = text();
    require(index_.base_name.empty() ||
                (is_plain_relative_path(index_.base_name) && index_.base_name.find('/') == std::string::npos),
            "the base's name is a path");
    for (auto count = in_.number<std::uint32_t>(); count > 0; --count) index_.base_files.push_back(file());
    for (auto count = in_.number<std::uint32_t>(); count > 0; --count)
      claim(index_.folders.emplace_back(text()), true);
    for (auto count = in_.number<std::uint32_t>(); count > 0; --count) {
      FileRecord& record = index_.files.emplace_back(file());
      if (index_.is_folder) claim(record.name, false);
      for (std::uint64_t offset = 0; offset < record.size;)
        offset += record.blocks.emplace_back(block(offset, record.size)).size;
    }
    require(index_.is_folder ||
                (index_.files.size() == 1 && index_.files.front().name.empty() && index_.folders.empty()),
            "it describes neither one file nor a folder");
    require(stored_offset_ == end_of_blocks_ && in_.position() == size_, "it does not account for all bytes");
    return std::move(index_);
  }

 private:
  static void require(bool holds, std::string_view otherwise) {
    if (!holds) corrupt("the packed file's index is damaged: {}", otherwise);
  }

  std::string text() { return std::string(in_.take(in_.number<std::uint32_t>())); }

  bool flag() {
    const auto byte = in_.number<std::uint8_t>();
    require(byte <= 1, "a flag is neither 0 nor 1");
    return byte == 1;
  }

  void claim(const std::string& path, bool is_folder) {
    if (!is_plain_relative_path(path))
      corrupt("the packed file lists the path \"{}\", which is outside the folder", path);
    const std::size_t slash = path.rfind('/');
    const auto parent =
        slash == std::string::npos ? is_folder_.end() : is_folder_.find(path.substr(0, slash));
    require(slash == std::string::npos || (parent != is_folder_.end() && parent->second),
            "a folder is not listed");
    require(is_folder_.emplace(path, is_folder).second, "a name is listed twice");
  }

  FileRecord file() {
    FileRecord record{text(), in_.number<std::uint64_t>()};
    std::ranges::copy(bytes_of(in_.take(record.sha256.size())), record.sha256.begin());
    return record;
  }

  Block block(std::uint64_t offset, std::uint64_t file_size) {
    Block block{.offset = offset,
                .stored_offset = stored_offset_,
                .size = in_.number<std::uint32_t>(),
                .stored_size = in_.number<std::uint32_t>(),
                .crc = in_.number<std::uint32_t>(),
                .layout = {in_.number<std::uint8_t>(), flag()}};
    block.kind = in_.number<Block::Kind>();
    const unsigned width = block.layout.width;
    require(std::has_single_bit(width) && width <= 8 && block.kind <= Block::Kind::same_as_base,
            "a block is of an unknown kind");
    require(block.size > 0 && block.size <= kLargestBlock && block.size <= file_size - offset &&
                block.size % width == 0 && block.stored_size <= most_encoded_size(block.size, block.layout),
            "a block has an impossible size");
    stored_offset_ += block.stored_size;
    if (block.kind == Block::Kind::plain) return block;
    block.base_file = in_.number<std::uint32_t>();
    block.base_offset = in_.number<std::uint64_t>();
    require(block.base_file < index_.base_files.size() &&
                checked_add<std::uint64_t>(block.base_offset, block.size) <=
                    index_.base_files[block.base_file].size,
            "a block lies outside the base");
    return block;
  }

  ByteReader in_;
  std::uint64_t size_;
  std::uint64_t end_of_blocks_;
  std::uint64_t stored_offset_ = kHeaderSize;
  std::map<std::string, bool> is_folder_;
  Index index_;
};

}  // namespace

bool starts_like_packed(std::string_view head) {
  return head.starts_with(kMagic);
}

std::string header() {
  std::string out(kMagic);
  append<std::uint32_t>(out, kVersion);
  return out;
}

std::string index_and_trailer(const Index& index) {
  std::string out;
  append<std::uint8_t>(out, index.is_folder);
  append_text(out, index.base_name);
  append<std::uint32_t>(out, index.base_files.size());
  for (const FileRecord& file : index.base_files) append_file(out, file);
  append<std::uint32_t>(out, index.folders.size());
  for (const std::string& folder : index.folders) append_text(out, folder);
  append<std::uint32_t>(out, index.files.size());
  for (const FileRecord& file : index.files) {
    append_file(out, file);
    for (const Block& block : file.blocks) append_block(out, block);
  }
  const std::uint32_t crc = crc_of(bytes_of(out));
  append<std::uint64_t>(out, out.size());
  append<std::uint32_t>(out, crc);
  return out.append(kMagic);
}

Index read_index(const SourcePtr& file) {
  return in_file(file->name(), [&] {
    const std::string head = file->read(0, std::min(file->size(), kHeaderSize));
    if (!starts_like_packed(head)) bad_request("the file is not a packed (.ckz) file");
    if (head.size() == kHeaderSize && head != header()) {
      unsupported(
          "the file has version {} of the packed format, but only version {} is supported; upgrade to a "
          "newer release",
          load<std::uint32_t>(&head[kMagic.size()]), kVersion);
    }
    const std::string trailer = file->size() < kHeaderSize + kTrailerSize
                                    ? ""
                                    : file->read(file->size() - kTrailerSize, kTrailerSize);
    if (!trailer.ends_with(kMagic))
      corrupt("the packed file is truncated: it ends after {} bytes, before its index; copy it again",
              file->size());
    const auto size = load<std::uint64_t>(trailer.data());
    if (size > file->size() - kHeaderSize - kTrailerSize)
      corrupt("the packed file's index is damaged: it declares {} bytes, but the whole file has {}", size,
              file->size());
    const std::uint64_t start = file->size() - kTrailerSize - size;
    const SourcePtr bytes = window(file, start, size);
    try {
      Storage(bytes, load<std::uint32_t>(&trailer[sizeof size])).verify();
    } catch (const Error& error) {
      throw with_context(error, {}, "the packed file's index");
    }
    return IndexReader(bytes, start).read();
  });
}

}  // namespace ckpt::packed
