#include "codecs/latin1.hpp"

#include <algorithm>
#include <vector>

#include "base/bytes.hpp"

namespace ckpt {
namespace {

bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80;
}

/// A source in the other encoding. It remembers where each block starts in both, to read at any offset.
class Recoded final : public ByteSource {
 public:
  enum class Into : std::uint8_t { utf8, latin1 };

  /// Null if the original cannot be recoded.
  static SourcePtr of(const SourcePtr& original, Into encoding) {
    const auto* recoded = dynamic_cast<const Recoded*>(original.get());
    if (recoded != nullptr && recoded->encoding_ != encoding) return recoded->original_;
    const auto result = std::make_shared<Recoded>(original, encoding);
    return result->find_blocks() ? result : nullptr;
  }

  Recoded(SourcePtr original, Into encoding) : original_(std::move(original)), encoding_(encoding) {}

  std::string name() const override { return original_->name(); }
  std::uint64_t size() const override { return starts_.back().recoded; }

 private:
  static constexpr std::uint64_t kRecodedBlock = 64 * kKiB;

  struct Start {
    std::uint64_t original = 0;
    std::uint64_t recoded = 0;
  };

  std::optional<std::string> recode(std::string_view block) const {
    return encoding_ == Into::utf8 ? latin1_to_utf8(block) : utf8_to_latin1(block);
  }

  bool find_blocks() {
    for (Start start; start.original < original_->size(); starts_.push_back(start)) {
      std::string block =
          original_->read(start.original, std::min(kRecodedBlock + 1, original_->size() - start.original));
      // The extra byte is kept only if it completes a character.
      if (block.size() > kRecodedBlock && !is_continuation(block.back())) block.pop_back();
      const std::optional<std::string> recoded = recode(block);
      if (!recoded) return false;
      start = {start.original + block.size(), start.recoded + recoded->size()};
    }
    return true;
  }

  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    auto start = std::prev(std::ranges::upper_bound(starts_, offset, {}, &Start::recoded));
    for (; !out.empty(); ++start) {
      const Start end = *std::next(start);
      const std::string block =
          recode(original_->read(start->original, end.original - start->original)).value_or("");
      if (block.size() != end.recoded - start->recoded)
        fail(ErrorKind::io, name(), "the file changed while being read");
      const std::uint64_t count = std::min<std::uint64_t>(out.size(), end.recoded - offset);
      std::memcpy(out.data(), &block[offset - start->recoded], count);
      offset += count;
      out = out.subspan(count);
    }
  }

  SourcePtr original_;
  Into encoding_;
  std::vector<Start> starts_ = {{}};  // of each block, and then the end
};

}  // namespace

// Neither loop branches on a byte, since the bytes of floating-point numbers are as good as random.

std::string latin1_to_utf8(std::string_view bytes) {
  std::string text((2 * bytes.size()) + 1, '\0');
  char* next = text.data();
  for (const char byte : bytes) {
    const unsigned code = static_cast<unsigned char>(byte);
    next[0] = static_cast<char>(code < 0x80 ? code : 0xC0U | (code >> 6U));
    next[1] = static_cast<char>(code & 0xBFU);
    next += 1 + (code >> 7U);
  }
  text.resize(static_cast<std::size_t>(next - text.data()));
  return text;
}

std::optional<std::string> utf8_to_latin1(std::string_view text) {
  std::string bytes(text.size(), '\0');
  char* next = bytes.data();
  unsigned previous = 0;
  unsigned invalid = 0;
  for (const char byte : text) {
    const unsigned code = static_cast<unsigned char>(byte);
    const auto is_second = static_cast<unsigned>(is_continuation(byte));
    invalid |= is_second ^ static_cast<unsigned>((previous & 0xFEU) == 0xC2);
    invalid |= static_cast<unsigned>(code >= 0xC0) & static_cast<unsigned>((code & 0xFEU) != 0xC2);
    *next = static_cast<char>(code | ((previous & is_second) << 6U));
    next += static_cast<unsigned>(code < 0xC0);
    previous = code;
  }
  if (invalid != 0 || previous >= 0xC0) return std::nullopt;
  bytes.resize(static_cast<std::size_t>(next - bytes.data()));
  return bytes;
}

SourcePtr latin1_to_utf8(const SourcePtr& bytes) {
  return Recoded::of(bytes, Recoded::Into::utf8);
}

SourcePtr utf8_to_latin1(const SourcePtr& text) {
  return Recoded::of(text, Recoded::Into::latin1);
}

}  // namespace ckpt
