#include "ckpt/io.hpp"

#include "io/bytes.hpp"
#include "io/fail.hpp"

namespace ckpt {
namespace {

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

class Window final : public ByteSource {
 public:
  Window(SourcePtr whole, std::uint64_t offset, std::uint64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}

  std::string name() const override { return whole_->name(); }
  std::uint64_t size() const override { return size_; }
  Place place() const override {
    const Place whole = whole_->place();
    return {whole.file, whole.offset + offset_};
  }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    whole_->read(offset_ + offset, out);
  }

  SourcePtr whole_;
  std::uint64_t offset_;
  std::uint64_t size_;
};

}  // namespace

void ByteSource::require_range(std::uint64_t offset, std::uint64_t count) const {
  if (offset > size() || count > size() - offset) {
    fail(ErrorKind::corrupt, name(),
         "cut off or damaged: {} bytes are due at offset {}, but it ends at {}; copy it again", count, offset,
         size());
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

SourcePtr memory_source(std::string name, std::string bytes) {
  return std::make_shared<MemorySource>(std::move(name), std::move(bytes));
}

SourcePtr window(SourcePtr source, std::uint64_t offset, std::uint64_t size) {
  source->require_range(offset, size);
  return std::make_shared<Window>(std::move(source), offset, size);
}

}  // namespace ckpt
