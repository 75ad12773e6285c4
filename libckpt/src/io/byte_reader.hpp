#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ckpt/io.hpp"

#include "base/bytes.hpp"

namespace ckpt {

/// Reads a source from front to back through a buffer. Running off its end throws Error.
class ByteReader {
 public:
  explicit ByteReader(SourcePtr source, std::uint64_t offset = 0)
      : source_(std::move(source)), buffer_offset_(offset) {}

  [[nodiscard]] std::uint64_t position() const { return buffer_offset_ + cursor_; }

  /// Throws unless that many bytes are left.
  void require(std::uint64_t count) const { source_->require_range(position(), count); }

  /// Valid until the next call.
  std::string_view take(std::uint64_t count) {
    if (count > buffer_.size() - cursor_) refill(count);
    cursor_ += count;
    return {buffer_.data() + cursor_ - count, count};
  }

  template <typename T>
  T number() {
    return load<T>(take(sizeof(T)).data());
  }

  /// Up to the next newline, which is consumed but not returned.
  std::string line();
  void skip(std::uint64_t count);
  /// Steps over the next bytes, and returns them as a source of their own.
  SourcePtr defer(std::uint64_t count);

 private:
  void refill(std::uint64_t count);

  SourcePtr source_;
  std::string buffer_;
  std::uint64_t buffer_offset_;
  std::size_t cursor_ = 0;
  std::uint64_t read_in_a_row_ = 0;
};

}  // namespace ckpt
