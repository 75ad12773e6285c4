// The format before 1.6: five pickles in a row, and then the storages.

#include <map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/torch/readers.hpp"
#include "formats/torch/rebuild.hpp"
#include "io/window.hpp"
#include "tensor/lost.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kMagicNumber = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kMagicNumberAsText = "L119547037146038801333356L";
constexpr std::int64_t kVersion = 1001;

/// The pickle gives a storage's size; where it lies is known only once the pickle has ended.
class PendingStorage final : public PartOfSource {
 public:
  PendingStorage(SourcePtr file, std::int64_t count, DType dtype)
      : file_(std::move(file)),
        count_(count),
        size_(checked_multiply<std::uint64_t>(static_cast<std::uint64_t>(count), element_size(dtype))) {}

  std::string name() const override { return file_->name(); }
  std::uint64_t size() const override { return size_; }
  const ByteSource& whole() const override { return *file_; }
  std::uint64_t offset_in_whole() const override { return offset_; }
  bool located() const { return offset_ != 0; }

  /// Announces the element count that stands before the storage, and steps over both.
  void announce(std::uint64_t& position) const {
    file_->will_read(position, sizeof count_);
    position += sizeof count_ + size_;
  }

  void locate(ByteReader& in) {
    if (const auto stored = in.number<std::int64_t>(); stored != count_) {
      corrupt("the file is damaged: a storage has {} elements where the pickle says {}", stored, count_);
    }
    offset_ = in.position();
    in.skip(size_);
  }

  /// The same for a damaged file, which gives each storage's place by the sizes of those before it.
  void locate_if_sound(std::uint64_t& position) {
    const std::uint64_t start =
        std::exchange(position, checked_add(position, checked_add(size_, sizeof count_)));
    if (start + sizeof count_ > file_->size()) return;
    std::ignore = damage_in([&] {
      if (load<std::int64_t>(file_->read(start, sizeof count_).data()) == count_)
        offset_ = start + sizeof count_;
    });
  }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    if (!located()) fail(ErrorKind::corrupt, name(), "the tensor's storage is truncated or damaged");
    if (offset_ + offset + out.size() > file_->size()) fail(ErrorKind::corrupt, name(), "{}", kCutOff);
    file_->read(offset_ + offset, out);
  }

  SourcePtr file_;
  std::int64_t count_;
  std::uint64_t size_;
  std::uint64_t offset_ = 0;
};

struct KnownStorage {
  std::shared_ptr<PendingStorage> bytes;
  std::shared_ptr<const Storage> storage;
};

void read_preamble(ByteReader& in) {
  Tree scratch;
  static_cast<void>(read_pickle(in, scratch));  // the magic number
  if (const std::int64_t version = read_pickle(in, scratch).as_integer(); version != kVersion) {
    unsupported("the file has version {} of torch.save's legacy format, but only version {} is supported",
                version, kVersion);
  }
  // Facts about the machine. The bytes are little-endian whatever they say.
  static_cast<void>(read_pickle(in, scratch));
}

void read_legacy(const SourcePtr& file, Checkpoint& out, bool is_salvaging) {
  ByteReader in(file);
  read_preamble(in);

  std::map<std::string, KnownStorage> storages;
  const auto persistent_load = [&](Value id) {
    if (id.is(Kind::tuple) && id.at(0).is_string("module"))
      return id.at(1);  // a class, beside its source text
    if (!id.is(Kind::tuple) || !id.at(0).is_string("storage"))
      unsupported(
          "the pickle refers to the external object {}, which is not a tensor's data and cannot be read",
          repr(id));
    std::int64_t count = id.at(4).as_integer();
    KnownStorage& known = storages[key_text(id.at(2))];
    if (!known.bytes) {
      known.bytes = std::make_shared<PendingStorage>(file, count, storage_dtype(id.at(1)));
      known.storage = std::make_shared<Storage>(known.bytes);
    }
    View elements{.storage = known.storage};
    if (const Value part = id.at(5); !part.is_none()) {
      elements.offset = part.at(1).as_integer();
      count = part.at(2).as_integer();
    }
    return storage_value(out.tree, id.at(1), std::move(elements), count, id.at(3).text());
  };
  out.provenance->pickle_protocol = pickle_protocol(file->read(0, 2));
  out.root = read_pickle(in, out.tree, tensor_hooks(out.tree, persistent_load));

  Tree scratch;
  const Value keys = read_pickle(in, scratch);
  for (std::uint64_t position = in.position(); const Value key : keys.items()) {
    if (const auto found = storages.find(key_text(key)); file->has_latency() && found != storages.end())
      found->second.bytes->announce(position);
  }
  for (std::uint64_t position = in.position(); const Value key : keys.items()) {
    const auto found = storages.find(key_text(key));
    if (found == storages.end())
      corrupt("the file is damaged: it lists storage {}, which no tensor uses", repr(key));
    is_salvaging ? found->second.bytes->locate_if_sound(position) : found->second.bytes->locate(in);
  }
  for (const auto& [key, known] : storages) {
    if (!is_salvaging && !known.bytes->located()) corrupt("the file is damaged: storage {} is missing", key);
  }
  out.origin.format = Format::torch_legacy;
  out.origin.layout = "torch.save (legacy)";
}

}  // namespace

bool starts_like_torch_legacy(std::string_view head) {
  // At most a PROTO and a FRAME opcode come before the magic number.
  return head.substr(0, 24).find(kMagicNumber) != std::string_view::npos ||
         head.starts_with(kMagicNumberAsText);
}

void read_torch_legacy(const SourcePtr& file, Checkpoint& out) {
  read_legacy(file, out, false);
}

void salvage_torch_legacy(const SourcePtr& file, Checkpoint& out) {
  read_legacy(file, out, true);
}

}  // namespace ckpt
