#include "codecs/decompress.hpp"

#include <algorithm>
#include <new>

#include <zlib.h>
#include <zstd.h>

#include "base/bytes.hpp"
#include "io/limits.hpp"
#include "stores/spill.hpp"

namespace ckpt {
namespace {

/// Reads a source block by block; an empty block marks the end.
class Blocks {
 public:
  explicit Blocks(const ByteSource& source) : source_(source) {}

  std::span<std::byte> next() {
    const auto block = buffer_.take(std::min<std::uint64_t>(kBlockSize, source_.size() - offset_));
    source_.read(offset_, block);
    offset_ += block.size();
    return block;
  }

 private:
  const ByteSource& source_;
  Buffer buffer_;
  std::uint64_t offset_ = 0;
};

void require_modest_growth(const ByteSource& compressed, std::uint64_t size) {
  // Fresh optimizer state is all zeros, and costs only room on the disk.
  require_growth_within(&Limits::inflation, compressed.size(), size, 1024 * kMiB,
                        "the compression ratio of the file's data");
}

[[noreturn]] void fail_damaged(const ByteSource& source, std::string_view reason) {
  fail(ErrorKind::corrupt, source.name(), "the compressed data is damaged ({}); copy the file again", reason);
}

}  // namespace

SourcePtr inflate_to_spill(const SourcePtr& compressed, std::uint64_t size) {
  require_modest_growth(*compressed, size);
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);
  Blocks input(*compressed);
  int status = Z_OK;
  return spill(compressed->name(), [&](std::span<std::byte> out) {
    stream.next_out = reinterpret_cast<Bytef*>(out.data());
    stream.avail_out = static_cast<uInt>(out.size());
    while (stream.avail_out > 0 && status != Z_STREAM_END) {
      if (stream.avail_in == 0) {
        const std::span<std::byte> block = input.next();
        stream.next_in = reinterpret_cast<Bytef*>(block.data());
        stream.avail_in = static_cast<uInt>(block.size());
      }
      status = inflate(&stream, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) {
        fail_damaged(*compressed, stream.msg != nullptr ? stream.msg : "it ends early");
      }
    }
    if (stream.total_out > size || (status == Z_STREAM_END && stream.total_out != size)) {
      fail_damaged(*compressed, fmt::format("it does not decompress to the stated {} bytes", size));
    }
    return out.size() - stream.avail_out;
  });
}

SourcePtr unzstd_to_spill(const SourcePtr& compressed) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  Blocks input(*compressed);
  ZSTD_inBuffer from{};
  bool inside_frame = true;
  std::uint64_t size = 0;
  return spill(compressed->name(), [&](std::span<std::byte> out) {
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    while (to.pos < to.size) {
      if (from.pos == from.size) {
        const std::span<std::byte> block = input.next();
        from = {block.data(), block.size(), 0};
        if (block.empty() && !inside_frame) break;
      }
      const std::size_t before = to.pos;
      const std::size_t status = ZSTD_decompressStream(context.get(), &to, &from);
      if (ZSTD_isError(status) != 0) fail_damaged(*compressed, ZSTD_getErrorName(status));
      inside_frame = status != 0;
      if (inside_frame && from.size == 0 && to.pos == before) fail_damaged(*compressed, "it ends early");
    }
    require_modest_growth(*compressed, size += to.pos);
    return to.pos;
  });
}

bool starts_like_zstd(std::string_view head) {
  const std::uint32_t magic = head.size() < sizeof magic ? 0 : load<std::uint32_t>(head.data());
  // pzstd starts with a frame that is to be skipped.
  return magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

}  // namespace ckpt
