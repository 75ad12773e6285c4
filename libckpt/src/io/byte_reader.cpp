#include "io/byte_reader.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/window.hpp"

namespace ckpt {

std::string ByteReader::line() {
  std::string text;
  for (char next = number<char>(); next != '\n'; next = number<char>()) text += next;
  return text;
}

void ByteReader::skip(std::uint64_t count) {
  source_->require_range(position(), count);
  if (count <= buffer_.size() - cursor_) {
    cursor_ += count;
    return;
  }
  buffer_offset_ = position() + count;
  buffer_.clear();
  cursor_ = 0;
}

SourcePtr ByteReader::defer(std::uint64_t count) {
  SourcePtr bytes = window(source_, position(), count);
  skip(count);
  return bytes;
}

void ByteReader::refill(std::uint64_t count) {
  const std::uint64_t offset = position();
  source_->require_range(offset, count);
  // A skip often passes over one tensor to a few bytes before the next, so reading ahead then starts anew.
  const std::uint64_t ahead =
      buffer_.empty() ? 0 : std::clamp<std::uint64_t>(2 * buffer_.size(), 512, 64 * kKiB);
  // Announcing several times what was read so far takes few round trips for a pickle of any size.
  if (ahead > 0) source_->will_read(offset, 4 * (read_in_a_row_ += ahead));
  if (ahead == 0) read_in_a_row_ = 0;
  const std::uint64_t wanted = std::min(ahead, source_->size() - offset);
  // A damaged block of a packed file fails only those who need it, not those who read ahead into it.
  if (wanted <= count || !damage_in([&] { buffer_ = source_->read(offset, wanted); }).empty())
    buffer_ = source_->read(offset, count);
  buffer_offset_ = offset;
  cursor_ = 0;
}

}  // namespace ckpt
