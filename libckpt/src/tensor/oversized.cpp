#include "tensor/oversized.hpp"

#include <algorithm>
#include <map>

#include "tensor/source.hpp"

namespace ckpt {
namespace {

class OversizedView final : public Tensor::Source {
 public:
  OversizedView(Tensor view, Error refusal, std::optional<Tensor> distinct)
      : Source(view.dtype(), view.shape()),
        view_(std::move(view)),
        refusal_(std::move(refusal)),
        distinct_(std::move(distinct)) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    // Readers compare a few elements of shards.
    constexpr std::size_t kLargestSample = 1024;
    if (out.size() > kLargestSample) refuse();
    view_.read(first, out);
  }
  void list_storages(std::vector<const Storage*>& out) const override { view_.source().list_storages(out); }
  const View* view() const override { return view_of(view_); }
  Shape strides() const override { return view_.strides(); }

  [[noreturn]] void refuse() const { throw Error(refusal_); }
  const std::optional<Tensor>& distinct() const { return distinct_; }

 private:
  Tensor view_;
  Error refusal_;
  std::optional<Tensor> distinct_;
};

const OversizedView* as_oversized(const Tensor& tensor) {
  return dynamic_cast<const OversizedView*>(&tensor.source());
}

}  // namespace

Tensor oversized(Tensor view, const Error& refusal, std::optional<Tensor> distinct) {
  return Tensor(std::make_shared<OversizedView>(std::move(view), refusal, std::move(distinct)));
}

bool is_oversized(const Tensor& tensor) {
  return as_oversized(tensor) != nullptr;
}

void require_not_oversized(const Tensor& tensor) {
  if (const OversizedView* view = as_oversized(tensor)) view->refuse();
}

Tensor distinct_elements(const Tensor& tensor) {
  const OversizedView* view = as_oversized(tensor);
  return view != nullptr ? view->distinct().value_or(tensor) : tensor;
}

Tensor without_repeats(const Tensor& view) {
  View result = *view_of(view);
  std::multimap<std::int64_t, std::int64_t> sizes_by_stride;
  for (std::size_t dim = 0; dim < result.strides.size(); ++dim) {
    if (result.strides[dim] > 0 && view.shape()[dim] > 1)
      sizes_by_stride.emplace(result.strides[dim], view.shape()[dim]);
  }
  Shape shape;
  result.strides.clear();
  for (const auto& [stride, size] : sizes_by_stride) {
    const bool overlaps = !shape.empty() && stride % result.strides.back() == 0 &&
                          stride / result.strides.back() <= shape.back();
    if (overlaps) {
      shape.back() += (size - 1) * (stride / result.strides.back());
    } else {
      shape.push_back(size);
      result.strides.push_back(stride);
    }
  }
  std::ranges::reverse(shape);
  std::ranges::reverse(result.strides);
  return strided_tensor(view.dtype(), std::move(shape), std::move(result));
}

}  // namespace ckpt
