#include "s3_upload.hpp"

#include <algorithm>
#include <ranges>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/call_scope.hpp"
#include "io/concatenation.hpp"
#include "stores/spill.hpp"

namespace ckpt::remote {
namespace {

constexpr std::uint64_t kMostParts = 10'000;
constexpr std::uint64_t kUsualPart = 8 * kMiB;
constexpr std::uint64_t kLargestPart = 5120 * kMiB;
/// Up to this size, a file waits in memory and takes one request.
constexpr std::uint64_t kSmallFile = 16 * kKiB;

struct PartRange {
  std::uint64_t number;
  std::uint64_t begin;
  std::uint64_t end;
};

/// A part has to be kept until it has arrived, so that it can be sent again. Larger ones wait in scratch
/// space.
SourcePtr kept_copy(std::span<const std::byte> bytes, bool is_of_large_part) {
  if (!is_of_large_part) {
    std::string copy(bytes.size(), '\0');
    std::ranges::copy(bytes, writable_bytes_of(copy).begin());
    return memory_source({}, std::move(copy));
  }
  return spill({}, [&](std::span<std::byte> out) {
    const std::size_t count = std::min(out.size(), bytes.size());
    std::ranges::copy(std::exchange(bytes, bytes.subspan(count)).first(count), out.begin());
    return count;
  });
}

class UploadingSink final : public StagedFile {
 public:
  UploadingSink(S3Client& client, Uploaders& uploaders, std::shared_ptr<Upload> upload)
      : client_(client), uploaders_(uploaders), upload_(std::move(upload)) {}

  [[nodiscard]] bool can_rewrite() const override { return false; }

  void reserve(std::uint64_t size) override {
    part_size_ = std::max(kUsualPart, divide_up(size, kMostParts * kMiB) * kMiB);
    if (part_size_ > kLargestPart)
      fail(ErrorKind::unsupported, client_.url_of(upload_->object.key),
           "an object can have at most {}; write a folder of shards", size_text(kMostParts * kLargestPart));
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const PartRange range = part_at(offset);
      const std::span<const std::byte> piece =
          bytes.first(std::min<std::uint64_t>(bytes.size(), range.end - offset));
      SourcePtr copy = kept_copy(piece, range.end - range.begin > kUsualPart);
      std::unique_lock lock(mutex_);
      Part& part = parts_[range.number];
      part.pieces.emplace(offset, std::move(copy));
      part.size += piece.size();
      size_ += piece.size();
      if (part.size == range.end - range.begin) {
        const Part whole = std::move(parts_.extract(range.number).mapped());
        lock.unlock();
        send(range.number, whole.joined());
      }
      offset += piece.size();
      bytes = bytes.subspan(piece.size());
    }
  }

  void finish() override {
    upload_->object.size = size_;
    for (const auto& [number, part] : std::exchange(parts_, {})) {
      if (size_ > kSmallFile) {
        send(number, part.joined());
      } else {
        upload_->object.bytes = part.joined()->read(0, size_);
      }
    }
  }

 private:
  struct Part {
    std::map<std::uint64_t, SourcePtr> pieces;
    std::uint64_t size = 0;

    [[nodiscard]] SourcePtr joined() const {
      const auto in_order = pieces | std::views::values;
      return concatenation({in_order.begin(), in_order.end()});
    }
  };

  /// Some servers want equal parts. Where the size was not announced, they double after every thousand.
  [[nodiscard]] PartRange part_at(std::uint64_t offset) const {
    constexpr std::uint64_t kPartsOfOneSize = 1000;
    std::uint64_t size = part_size_.value_or(kUsualPart);
    std::uint64_t before = 0;
    std::uint64_t start = 0;
    for (; !part_size_ && offset - start >= kPartsOfOneSize * size; size *= 2, before += kPartsOfOneSize)
      start += kPartsOfOneSize * size;
    const std::uint64_t index = (offset - start) / size;
    return {before + index + 1, start + (index * size), start + ((index + 1) * size)};
  }

  void send(std::uint64_t number, SourcePtr bytes) {
    uploaders_.run([&client = client_, upload = upload_, number, bytes = std::move(bytes)] {
      PendingObject& object = upload->object;
      std::unique_lock lock(upload->mutex);
      CallScope::current().throw_if_cancelled();
      if (object.upload.empty()) object.upload = start_upload(client, object.key, object.mark);
      lock.unlock();
      std::string tag = upload_part(client, object.key, object.upload, number, bytes);
      lock.lock();
      object.part_tags.emplace(number, std::move(tag));
    });
  }

  S3Client& client_;
  Uploaders& uploaders_;
  std::shared_ptr<Upload> upload_;
  std::optional<std::uint64_t> part_size_;
  std::mutex mutex_;
  std::map<std::uint64_t, Part> parts_;
  std::uint64_t size_ = 0;
};

}  // namespace

std::unique_ptr<StagedFile> uploading_sink(S3Client& client, Uploaders& uploaders,
                                           std::shared_ptr<Upload> upload) {
  return std::make_unique<UploadingSink>(client, uploaders, std::move(upload));
}

}  // namespace ckpt::remote
