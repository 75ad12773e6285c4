#include <algorithm>

#include "ckpt/io.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/latency.hpp"

namespace ckpt {
namespace {

std::atomic<bool> latency_was_met = false;

class MemorySource final : public ByteSource {
 public:
  MemorySource(std::string name, std::string bytes) : name_(std::move(name)), bytes_(std::move(bytes)) {}

  std::string name() const override { return name_; }
  std::uint64_t size() const override { return bytes_.size(); }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    std::memcpy(out.data(), bytes_.data() + offset, out.size());
  }

  std::string name_;
  std::string bytes_;
};

}  // namespace

void ByteSource::require_range(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size() || count > size() - offset) {
    fail(ErrorKind::corrupt, name(),
         "the file is truncated or damaged: it has {} bytes, but {} bytes are needed at offset {}; copy it "
         "again",
         size(), count, offset);
  }
}

void ByteSource::read(std::uint64_t offset, std::span<std::byte> out) const {
  require_range(offset, out.size());
  if (!out.empty()) read_inside(offset, out);
}

std::string ByteSource::read(std::uint64_t offset, std::uint64_t count) const {
  require_range(offset, count);
  std::string bytes(count, '\0');
  read(offset, writable_bytes_of(bytes));
  return bytes;
}

void ByteSource::will_read(std::uint64_t offset, std::uint64_t count) const {
  if (!has_latency()) return;
  latency_was_met.store(true, std::memory_order_relaxed);
  if (offset < size() && count > 0) will_read_inside(offset, std::min(count, size() - offset));
}

bool has_met_latency() {
  return latency_was_met;
}

SourcePtr memory_source(std::string name, std::string bytes) {
  return std::make_shared<MemorySource>(std::move(name), std::move(bytes));
}

}  // namespace ckpt
