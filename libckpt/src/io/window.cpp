#include "io/window.hpp"

#include <utility>

namespace ckpt {
namespace {

class Window final : public PartOfSource {
 public:
  Window(SourcePtr whole, std::uint64_t offset, std::uint64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}

  std::string name() const override { return whole_->name(); }
  std::uint64_t size() const override { return size_; }
  bool has_latency() const override { return whole_->has_latency(); }
  const ByteSource& whole() const override { return *whole_; }
  std::uint64_t offset_in_whole() const override { return offset_; }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    whole_->read(offset_ + offset, out);
  }

  void will_read_inside(std::uint64_t offset, std::uint64_t count) const override {
    whole_->will_read(offset_ + offset, count);
  }

  SourcePtr whole_;
  std::uint64_t offset_;
  std::uint64_t size_;
};

}  // namespace

const ByteSource* outermost(const ByteSource& source) {
  const auto* part = dynamic_cast<const PartOfSource*>(&source);
  return part != nullptr ? outermost(part->whole()) : &source;
}

Place place_of(const ByteSource& source) {
  const auto* part = dynamic_cast<const PartOfSource*>(&source);
  if (part == nullptr) return {&source};
  const Place whole = place_of(part->whole());
  return {whole.file, whole.offset + part->offset_in_whole()};
}

SourcePtr window(SourcePtr source, std::uint64_t offset, std::uint64_t size) {
  source->require_range(offset, size);
  return std::make_shared<Window>(std::move(source), offset, size);
}

}  // namespace ckpt
