#include "formats/packed/index.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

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
constexpr std::uint32_t kVersion = 2;
constexpr std::uint64_t kHeaderSize = kMagic.size() + sizeof kVersion;
constexpr std::uint64_t kStartOfContents = kHeaderSize + 12;
constexpr std::uint64_t kTrailerSize = 12 + kMagic.size();
constexpr std::uint32_t kLargestBlock = 512 * kKiB;
constexpr std::uint64_t kScanAhead = 16 * kMiB;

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

/// The part that the table of contents and the index have in common.
void append_start(std::string& out, const Index& index) {
  append<std::uint8_t>(out, index.is_folder);
  append_text(out, index.base_name);
  append<std::uint32_t>(out, index.base_files.size());
  for (const FileRecord& file : index.base_files) append_file(out, file);
  append<std::uint32_t>(out, index.folders.size());
  for (const std::string& folder : index.folders) append_text(out, folder);
  append<std::uint32_t>(out, index.files.size());
}

void append_size_and_crc(std::string& out, std::string_view text) {
  const std::uint32_t crc = crc_of(bytes_of(text));
  append<std::uint64_t>(out, text.size());
  append<std::uint32_t>(out, crc);
}

std::uint64_t header_size_of(const Block& block) {
  return kLongestBlockHeader -
         (block.kind == Block::Kind::plain ? sizeof block.base_file + sizeof block.base_offset : 0);
}

/// Counts are never trusted: each entry has to be read before there is room for it.
class IndexReader {
 public:
  IndexReader(const SourcePtr& bytes, std::uint32_t version, std::uint64_t start_of_blocks)
      : in_(bytes), size_(bytes->size()), version_(version), stored_offset_(start_of_blocks) {}

  Index read_index(std::uint64_t end_of_blocks) {
    read_files([&](FileRecord& record) {
      read_digest(record);
      for (std::uint64_t offset = 0; offset < record.size;)
        offset += record.blocks.emplace_back(block(in_, offset, record.size)).size;
    });
    require(stored_offset_ == end_of_blocks, "it does not account for all bytes");
    return std::move(index_);
  }

  /// Reads the table of contents, and then the blocks' headers up to the first that is not sound.
  Index read_contents_and_scan(const ByteSource& file, std::uint64_t most_bytes) {
    read_files([](FileRecord& /*record*/) {});
    bool is_sound = true;
    for (FileRecord& record : index_.files) {
      const std::uint64_t whole_size = std::exchange(record.size, 0);
      while (is_sound && record.size < whole_size) {
        is_sound =
            stored_offset_ < most_bytes && damage_in([&] {
                                             record.blocks.push_back(scan(file, record.size, whole_size));
                                             record.size += record.blocks.back().size;
                                           }).empty();
      }
    }
    return std::move(index_);
  }

 private:
  static void require(bool holds, std::string_view otherwise) {
    if (!holds) corrupt("the packed file's index is damaged: {}", otherwise);
  }

  std::string text() { return std::string(in_.take(in_.number<std::uint32_t>())); }

  static bool flag(ByteReader& in) {
    const auto byte = in.number<std::uint8_t>();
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

  FileRecord name_and_size() { return {text(), in_.number<std::uint64_t>()}; }

  void read_digest(FileRecord& record) {
    std::ranges::copy(bytes_of(in_.take(record.sha256.size())), record.sha256.begin());
  }

  /// `read_rest` reads what follows a packed file's name and size.
  void read_files(const std::function<void(FileRecord&)>& read_rest) {
    index_.is_folder = flag(in_);
    index_.base_name = text();
    require(index_.base_name.empty() ||
                (is_plain_relative_path(index_.base_name) && index_.base_name.find('/') == std::string::npos),
            "the base's name is a path");
    for (auto count = in_.number<std::uint32_t>(); count > 0; --count)
      read_digest(index_.base_files.emplace_back(name_and_size()));
    for (auto count = in_.number<std::uint32_t>(); count > 0; --count)
      claim(index_.folders.emplace_back(text()), true);
    for (auto count = in_.number<std::uint32_t>(); count > 0; --count) {
      FileRecord& record = index_.files.emplace_back(name_and_size());
      if (index_.is_folder) claim(record.name, false);
      read_rest(record);
    }
    require(index_.is_folder ||
                (index_.files.size() == 1 && index_.files.front().name.empty() && index_.folders.empty()),
            "it describes neither one file nor a folder");
    require(in_.position() == size_, "it does not account for all bytes");
  }

  Block block(ByteReader& in, std::uint64_t offset, std::uint64_t file_size) {
    Block block{.offset = offset,
                .size = in.number<std::uint32_t>(),
                .stored_size = in.number<std::uint32_t>(),
                .crc = in.number<std::uint32_t>(),
                .layout = {in.number<std::uint8_t>(), flag(in)}};
    block.kind = in.number<Block::Kind>();
    const unsigned width = block.layout.width;
    require(std::has_single_bit(width) && width <= 8 && block.kind <= Block::Kind::same_as_base,
            "a block is of an unknown kind");
    require(block.size > 0 && block.size <= kLargestBlock && block.size <= file_size - offset &&
                block.size % width == 0 && block.stored_size <= most_encoded_size(block.size, block.layout),
            "a block has an impossible size");
    block.stored_offset = stored_offset_ + (version_ == 1 ? 0 : header_size_of(block));
    stored_offset_ = block.stored_offset + block.stored_size;
    if (block.kind == Block::Kind::plain) return block;
    block.base_file = in.number<std::uint32_t>();
    block.base_offset = in.number<std::uint64_t>();
    require(block.base_file < index_.base_files.size() &&
                checked_add<std::uint64_t>(block.base_offset, block.size) <=
                    index_.base_files[block.base_file].size,
            "a block lies outside the base");
    return block;
  }

  /// The next block, by its own header.
  Block scan(const ByteSource& file, std::uint64_t offset, std::uint64_t file_size) {
    // Each header says where the next one is, so a remote file would otherwise cost a round trip per block.
    if (stored_offset_ + kScanAhead > announced_) {
      announced_ = std::max(announced_, stored_offset_);
      file.will_read(announced_, kScanAhead);
      announced_ += kScanAhead;
    }
    const std::string bytes =
        file.read(stored_offset_, std::min<std::uint64_t>(kLongestBlockHeader, file.size() - stored_offset_));
    ByteReader in(memory_source({}, bytes));
    const Block found = block(in, offset, file_size);
    require(bytes.starts_with(block_header(found)) && stored_offset_ <= file.size(), "a block is not whole");
    return found;
  }

  ByteReader in_;
  std::uint64_t size_;
  std::uint32_t version_;
  std::uint64_t stored_offset_;
  std::uint64_t announced_ = 0;
  std::map<std::string, bool> is_folder_;
  Index index_;
};

/// The newest version stands in for one that the file is too short to have.
std::uint32_t version_of(const ByteSource& file) {
  const std::string head = file.read(0, std::min(file.size(), kHeaderSize));
  if (!starts_like_packed(head)) bad_request("the file is not a packed (.ckz) file");
  const auto version = head.size() < kHeaderSize ? kVersion : load<std::uint32_t>(&head[kMagic.size()]);
  if (version < 1 || version > kVersion) {
    unsupported(
        "the file has version {} of the packed format, but only versions 1 to {} are supported; upgrade to a "
        "newer release",
        version, kVersion);
  }
  return version;
}

/// It follows the table of contents.
std::uint64_t start_of_blocks(const ByteSource& file, std::uint32_t version) {
  if (version == 1) return kHeaderSize;
  return checked_add(kStartOfContents,
                     load<std::uint64_t>(file.read(kHeaderSize, sizeof kHeaderSize).data()));
}

SourcePtr verified_part(SourcePtr bytes, std::uint32_t crc, std::string_view what) {
  try {
    Storage(bytes, crc).verify();
  } catch (const Error& error) {
    throw with_context(error, {}, what);
  }
  return bytes;
}

}  // namespace

bool starts_like_packed(std::string_view head) {
  return head.starts_with(kMagic);
}

std::string header_and_contents(const Index& index) {
  std::string contents;
  append_start(contents, index);
  for (const FileRecord& file : index.files) {
    append_text(contents, file.name);
    append<std::uint64_t>(contents, file.size);
  }
  std::string out(kMagic);
  append<std::uint32_t>(out, kVersion);
  append_size_and_crc(out, contents);
  return out + contents;
}

std::string block_header(const Block& block) {
  // The CRC also covers the block's offset, which is not stored, so a block in another's place fails it.
  std::string out;
  append<std::uint64_t>(out, block.offset);
  append_block(out, block);
  append<std::uint32_t>(out, crc_of(bytes_of(out)));
  return out.erase(0, sizeof block.offset);
}

std::string index_and_trailer(const Index& index) {
  std::string out;
  append_start(out, index);
  for (const FileRecord& file : index.files) {
    append_file(out, file);
    for (const Block& block : file.blocks) append_block(out, block);
  }
  append_size_and_crc(out, out);
  return out.append(kMagic);
}

Index read_index(const SourcePtr& file) {
  return in_file(file->name(), [&] {
    const std::uint32_t version = version_of(*file);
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
    const SourcePtr bytes = verified_part(
        window(file, start, size), load<std::uint32_t>(&trailer[sizeof size]), "the packed file's index");
    return IndexReader(bytes, version, start_of_blocks(*file, version)).read_index(start);
  });
}

std::optional<Index> rebuild_index(const SourcePtr& file, std::uint64_t most_bytes) {
  return in_file(file->name(), [&]() -> std::optional<Index> {
    const std::uint32_t version = version_of(*file);
    if (version == 1) return std::nullopt;
    const std::uint64_t start =
        file->size() < kStartOfContents ? UINT64_MAX : start_of_blocks(*file, version);
    if (start > file->size())
      corrupt("nothing can be rescued: the packed file ends after {} bytes, before its first block",
              file->size());
    const auto crc = load<std::uint32_t>(file->read(kStartOfContents - 4, 4).data());
    const SourcePtr contents = verified_part(window(file, kStartOfContents, start - kStartOfContents), crc,
                                             "nothing can be rescued: the packed file's table of contents");
    return IndexReader(contents, version, start).read_contents_and_scan(*file, most_bytes);
  });
}

}  // namespace ckpt::packed
