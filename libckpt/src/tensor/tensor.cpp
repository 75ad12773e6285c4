#include "ckpt/tensor.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "tensor/oversized.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

class MetaTensor final : public Tensor::Source {
 public:
  MetaTensor(DType dtype, Shape shape, Shape strides)
      : Source(dtype, std::move(shape)), strides_(std::move(strides)) {}

  void read(std::int64_t /*first*/, std::span<std::byte> /*out*/) const override {
    unsupported("a meta tensor has no values to read");
  }
  void list_storages(std::vector<const Storage*>& /*out*/) const override {}
  bool has_data() const override { return false; }
  Shape strides() const override { return strides_; }

 private:
  Shape strides_;
};

}  // namespace

std::int64_t element_count(const Shape& shape) {
  // Zeros are left out of the product, so that strides computed from the shape cannot overflow either.
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) corrupt("the shape {} has a negative size", shape_text(shape));
    count = checked_multiply(count, std::max<std::int64_t>(size, 1));
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride = checked_multiply(stride, std::max<std::int64_t>(shape[dim], 1));
  }
  return strides;
}

std::string shape_text(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

Tensor::Source::Source(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), numel_(element_count(shape_)) {
  checked_multiply(numel_, static_cast<std::int64_t>(element_size(dtype)));
}

Tensor contiguous_tensor(DType dtype, Shape shape, std::shared_ptr<const Storage> storage) {
  const auto needed =
      checked_multiply<std::uint64_t>(static_cast<std::uint64_t>(element_count(shape)), element_size(dtype));
  if (needed != storage->size()) {
    corrupt("{} {} takes {} bytes, but {} are stored", dtype_name(dtype), shape_text(shape), needed,
            storage->size());
  }
  View view{.storage = std::move(storage), .strides = contiguous_strides(shape)};
  return strided_tensor(dtype, std::move(shape), std::move(view));
}

Tensor Tensor::from_bytes(DType dtype, Shape shape, std::string bytes) {
  return from_source(dtype, std::move(shape), memory_source({}, std::move(bytes)));
}

Tensor Tensor::from_source(DType dtype, Shape shape, SourcePtr bytes) {
  return contiguous_tensor(dtype, std::move(shape), std::make_shared<Storage>(std::move(bytes)));
}

Tensor Tensor::meta(DType dtype, Shape shape, Shape strides) {
  return Tensor(std::make_shared<MetaTensor>(dtype, std::move(shape), std::move(strides)));
}

DType Tensor::dtype() const {
  return source_->dtype();
}

const Shape& Tensor::shape() const {
  return source_->shape();
}

std::int64_t Tensor::numel() const {
  return source_->numel();
}

Shape Tensor::strides() const {
  return source_->strides();
}

bool Tensor::has_data() const {
  return source_->has_data();
}

std::uint64_t Tensor::byte_size() const {
  return static_cast<std::uint64_t>(numel()) * element_size(dtype());
}

void Tensor::read(std::int64_t first, std::span<std::byte> out) const {
  const std::size_t size = element_size(dtype());
  if (first < 0 || out.size() % size != 0 || std::cmp_greater(out.size() / size, numel() - first)) {
    bad_request("cannot read {} bytes from element {} of {} {}", out.size(), first, dtype_name(dtype()),
                shape_text(shape()));
  }
  if (!out.empty()) source_->read(first, out);
}

void Tensor::verify() const {
  std::vector<const Storage*> storages;
  source_->list_storages(storages);
  for (const Storage* storage : storages) storage->verify();
}

std::string Tensor::read_all() const {
  require_not_oversized(*this);
  std::string bytes(byte_size(), '\0');
  read(0, writable_bytes_of(bytes));
  verify();
  return bytes;
}

bool Tensor::is_tied_to(const Tensor& other) const {
  if (numel() == 0) return false;
  if (source_ == other.source_) return true;
  const View* own = view_of(*this);
  const View* others = view_of(other);
  return own != nullptr && others != nullptr && dtype() == other.dtype() && shape() == other.shape() &&
         *own == *others;
}

std::vector<std::size_t> first_of_ties(std::span<const NamedTensor> tensors) {
  // Tied tensors start at the same offset of the same storage, so sorting makes them adjacent.
  struct Start {
    std::uintptr_t holder;
    std::int64_t offset;
    std::size_t index;
    auto operator<=>(const Start&) const = default;
  };
  std::vector<Start> starts;
  starts.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const View* view = view_of(tensor);
    const void* holder = view != nullptr ? static_cast<const void*>(view->storage.get()) : &tensor.source();
    starts.push_back(
        {std::bit_cast<std::uintptr_t>(holder), view != nullptr ? view->offset : 0, starts.size()});
  }
  std::ranges::sort(starts);
  std::vector<std::size_t> firsts(tensors.size());
  std::vector<std::size_t> rivals;
  for (const Start* previous = nullptr; const Start& start : starts) {
    if (previous == nullptr || previous->holder != start.holder || previous->offset != start.offset)
      rivals.clear();
    previous = &start;
    const auto twin = std::ranges::find_if(rivals, [&](std::size_t rival) {
      return tensors[rival].tensor.is_tied_to(tensors[start.index].tensor);
    });
    firsts[start.index] = twin != rivals.end() ? *twin : start.index;
    if (twin == rivals.end() && tensors[start.index].tensor.numel() > 0) rivals.push_back(start.index);
  }
  return firsts;
}

}  // namespace ckpt
