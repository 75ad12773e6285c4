#include "io/concatenation.hpp"

#include <algorithm>

namespace ckpt {
namespace {

class Concatenation final : public ByteSource {
 public:
  explicit Concatenation(std::vector<SourcePtr> parts) : parts_(std::move(parts)) {
    for (const SourcePtr& part : parts_) starts_.push_back(starts_.back() + part->size());
  }

  std::string name() const override { return {}; }
  std::uint64_t size() const override { return starts_.back(); }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    auto index = static_cast<std::size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1);
    for (; !out.empty(); ++index) {
      const std::uint64_t count = std::min<std::uint64_t>(out.size(), starts_[index + 1] - offset);
      parts_[index]->read(offset - starts_[index], out.first(count));
      offset += count;
      out = out.subspan(count);
    }
  }

  std::vector<SourcePtr> parts_;
  std::vector<std::uint64_t> starts_ = {0};  // of each part, and then the end
};

}  // namespace

SourcePtr concatenation(std::vector<SourcePtr> parts) {
  return std::make_shared<Concatenation>(std::move(parts));
}

}  // namespace ckpt
