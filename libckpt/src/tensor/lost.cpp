#include "tensor/lost.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/window.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

class LostBytes final : public ByteSource {
 public:
  LostBytes(SourcePtr start, std::uint64_t size, std::string reason)
      : start_(std::move(start)), size_(size), reason_(std::move(reason)) {}

  std::string name() const override { return start_ ? start_->name() : ""; }
  std::uint64_t size() const override { return size_; }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    if (!start_ || offset + out.size() > start_->size()) fail(ErrorKind::corrupt, name(), "{}", reason_);
    start_->read(offset, out);
  }

  SourcePtr start_;
  std::uint64_t size_;
  std::string reason_;
};

class LostValue final : public Tensor::Source {
 public:
  explicit LostValue(std::string reason) : Source(DType::float32, {1}), reason_(std::move(reason)) {}

  void read(std::int64_t /*first*/, std::span<std::byte> /*out*/) const override { corrupt("{}", reason_); }
  void list_storages(std::vector<const Storage*>& /*out*/) const override {}

 private:
  std::string reason_;
};

}  // namespace

SourcePtr lost_bytes(SourcePtr start, std::uint64_t size, std::string reason) {
  return std::make_shared<LostBytes>(std::move(start), size, std::move(reason));
}

Tensor lost_value(std::string reason) {
  return Tensor(std::make_shared<LostValue>(std::move(reason)));
}

bool is_lost_value(const Tensor& tensor) {
  return dynamic_cast<const LostValue*>(&tensor.source()) != nullptr;
}

Tensor lost_tensor(DType dtype, Shape shape, std::string reason) {
  const auto size =
      checked_multiply<std::uint64_t>(static_cast<std::uint64_t>(element_count(shape)), element_size(dtype));
  return contiguous_tensor(dtype, std::move(shape),
                           std::make_shared<Storage>(lost_bytes(nullptr, size, std::move(reason))));
}

std::string why_lost(const Tensor& tensor) {
  const View* view = view_of(tensor);
  const bool may_be_lost = view != nullptr
                               ? dynamic_cast<const LostBytes*>(outermost(*view->storage->bytes())) != nullptr
                               : is_lost_value(tensor);
  if (!may_be_lost || tensor.numel() == 0) return {};
  std::string last(element_size(tensor.dtype()), '\0');
  return damage_in([&] { tensor.read(tensor.numel() - 1, writable_bytes_of(last)); });
}

}  // namespace ckpt
