#include "download.hpp"

#include <algorithm>
#include <vector>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/concatenation.hpp"
#include "retries.hpp"
#include "stores/spill.hpp"

namespace ckpt::remote {
namespace {

/// It holds the pickle or the header of some thousands of tensors.
constexpr std::uint64_t kStartSize = kMiB;

struct ContentRange {
  std::optional<std::uint64_t> first;
  std::optional<std::uint64_t> total;
};

/// From "bytes 0-99/1234" or "bytes */1234".
ContentRange content_range_of(const Response& response) {
  const std::string text = response.header("content-range");
  const std::size_t start = text.find(' ') + 1;
  return {parse_number<std::uint64_t>(text.substr(start, text.find('-') - start)),
          parse_number<std::uint64_t>(text.substr(text.rfind('/') + 1))};
}

Response broken(std::string text) {
  return {.failure = Response::Failure::broken, .failure_text = std::move(text)};
}

[[noreturn]] void fail_as_changed(const std::string& name) {
  fail(ErrorKind::io, name, "the file changed while being read");
}

}  // namespace

std::string bare_tag(std::string tag) {
  std::erase(tag, '"');
  return tag.starts_with("W/") ? tag.substr(2) : tag;
}

std::shared_ptr<Download> Download::probe(std::string name, Getter getter, std::string& start) {
  std::shared_ptr<Download> download(new Download(std::move(name), std::move(getter)));
  return in_file(download->name_, [&]() -> std::shared_ptr<Download> {
    try {
      std::uint64_t position = 0;
      const Response response =
          download->fetch_range(position, kStartSize, [&](std::span<const std::byte> bytes) {
            start.resize(start.size() + bytes.size());
            std::ranges::copy(bytes, writable_bytes_of(start).last(bytes.size()).begin());
          });
      if (response.has_status(404) && !download->size_) return nullptr;
      // An empty object has no first byte to give, and its version has to be asked for without a range.
      if (response.has_status(416)) throw RangesAreIgnored();
      if (!response.is_ok()) download->fail_for(response);
    } catch (const RangesAreIgnored&) {
      start.clear();
      download->fetch_whole();
    }
    return download;
  });
}

void Download::fetch(std::uint64_t begin, std::uint64_t end, const TakeBytes& take) {
  in_file(name_, [&] {
    std::unique_lock lock(whole_mutex_);
    try {
      if (!whole_) {
        lock.unlock();
        if (const Response response = fetch_range(begin, end, take); begin < end) fail_for(response);
        return;
      }
    } catch (const RangesAreIgnored&) {
      lock.lock();
      if (!whole_) fetch_whole();
    }
    lock.unlock();
    take(bytes_of(whole_->read(begin, end - begin)));
  });
}

Response Download::fetch_range(std::uint64_t& position, std::uint64_t end, const TakeBytes& take) {
  for (Retries retries;;) {
    const std::uint64_t first = position;
    bool is_checked = false;
    const auto check = [&](const Response& head) {
      if (!std::exchange(is_checked, true)) require_range(head, first, end);
    };
    Response response = getter_.get({{"range", fmt::format("bytes={}-{}", first, end - 1)}},
                                    [&](const Response& head, std::span<const std::byte> bytes) {
                                      check(head);
                                      if (bytes.size() > std::min(end, size()) - position)
                                        throw RangesAreIgnored();
                                      take(bytes);
                                      position += bytes.size();
                                    });
    if (response.is_ok()) check(response);
    if (size_ && position >= std::min(end, *size_)) return {.status = 200};
    if (response.is_ok()) response = broken("the server's reply was too short");
    if (position > first) retries.note_progress();
    if (!retries.wait_after(response)) return response;
  }
}

void Download::require_range(const Response& head, std::uint64_t first, std::uint64_t end) {
  // A 200 has the whole object, which is what was asked for if that is small.
  const ContentRange range =
      head.status == 206 ? content_range_of(head)
                         : ContentRange{0, parse_number<std::uint64_t>(head.header("content-length"))};
  if (!range.total || (head.status != 206 && (first > 0 || range.total > end))) throw RangesAreIgnored();
  require_same_object(head, range.total);
  if (range.first != first && range.total > 0)
    fail(ErrorKind::io, name_, "the server sent another part of the file than was asked for");
}

void Download::require_same_object(const Response& head, std::optional<std::uint64_t> size) {
  const std::string version = bare_tag(head.header(head.headers.contains("etag") ? "etag" : "last-modified"));
  if (!size_ && version_.empty()) version_ = version;
  if (!size_) size_ = size;
  if ((size && size != size_) ||
      (!getter_.is_immutable && !version.empty() && !version_.empty() && version != version_))
    fail_as_changed(name_);
}

void Download::fetch_whole() {
  for (Retries retries;;) {
    std::vector<SourcePtr> blocks;
    std::string block;
    bool is_checked = false;
    Response response = getter_.get({}, [&](const Response& head, std::span<const std::byte> bytes) {
      if (!std::exchange(is_checked, true))
        require_same_object(head, parse_number<std::uint64_t>(head.header("content-length")));
      block.resize(block.size() + bytes.size());
      std::ranges::copy(bytes, writable_bytes_of(block).last(bytes.size()).begin());
      if (block.size() >= 4 * kMiB) blocks.push_back(scratch_copy(std::exchange(block, {})));
    });
    blocks.push_back(scratch_copy(std::move(block)));
    const SourcePtr whole = concatenation(std::move(blocks));
    if (response.is_ok() && whole->size() < size_) response = broken("the server's reply was too short");
    if (response.is_ok()) {
      require_same_object(response, whole->size());
      whole_ = whole;
      return;
    }
    if (!retries.wait_after(response)) fail_for(response);
  }
}

void Download::fail_for(const Response& response) const {
  if (response.has_status(412) || response.has_status(416)) fail_as_changed(name_);
  throw getter_.error_for(response);
}

}  // namespace ckpt::remote
