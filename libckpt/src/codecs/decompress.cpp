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

/// Deflate cannot expand by more than about a thousand, so it needs no limit of ours.
class Inflater {
 public:
  Inflater(const ByteSource& compressed, int window_bits) : compressed_(compressed), input_(compressed) {
    if (inflateInit2(&stream_, window_bits) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// Returns the number of bytes, which is less than `out` holds only at the end of the stream.
  std::size_t fill(std::span<std::byte> out) {
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    while (stream_.avail_out > 0 && status_ != Z_STREAM_END) {
      refill();
      status_ = inflate(&stream_, Z_NO_FLUSH);
      if (status_ != Z_OK && status_ != Z_STREAM_END)
        fail_damaged(compressed_, stream_.msg != nullptr ? stream_.msg : "it ends early");
    }
    return out.size() - stream_.avail_out;
  }

  /// A gzip file may be several streams end to end, and may be padded with zeros.
  bool start_next_stream() {
    refill();
    if (stream_.avail_in == 0 || *stream_.next_in == 0) return false;
    status_ = inflateReset(&stream_);
    return true;
  }

 private:
  void refill() {
    if (stream_.avail_in > 0) return;
    const std::span<std::byte> block = input_.next();
    stream_.next_in = reinterpret_cast<Bytef*>(block.data());
    stream_.avail_in = static_cast<uInt>(block.size());
  }

  const ByteSource& compressed_;
  Blocks input_;
  z_stream stream_{};
  int status_ = Z_OK;
};

}  // namespace

SourcePtr inflate_to_spill(const SourcePtr& compressed, std::uint64_t size) {
  Inflater inflater(*compressed, -MAX_WBITS);
  std::uint64_t total = 0;
  return spill(compressed->name(), [&](std::span<std::byte> out) {
    const std::size_t count = inflater.fill(out);
    total += count;
    if (total > size || (count < out.size() && total != size))
      fail_damaged(*compressed, fmt::format("it does not decompress to the stated {} bytes", size));
    return count;
  });
}

SourcePtr gunzip_to_spill(const SourcePtr& compressed) {
  constexpr int kWithGzipHeader = 16;
  Inflater inflater(*compressed, MAX_WBITS + kWithGzipHeader);
  return spill(compressed->name(), [&](std::span<std::byte> out) {
    std::size_t count = inflater.fill(out);
    while (count < out.size() && inflater.start_next_stream()) count += inflater.fill(out.subspan(count));
    return count;
  });
}

bool starts_like_gzip(std::string_view head) {
  return head.starts_with("\x1f\x8b\x08");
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
