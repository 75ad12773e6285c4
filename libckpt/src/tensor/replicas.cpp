#include "tensor/replicas.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <vector>

#include "tensor/source.hpp"

namespace ckpt {
namespace {

class Replicated final : public Tensor::Source {
 public:
  Replicated(std::span<const Tensor> copies, Error difference)
      : Source(copies.front().dtype(), copies.front().shape()),
        copies_(copies.begin(), copies.end()),
        difference_(std::move(difference)) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    constexpr std::size_t kBlockSize = std::size_t{1} << 18U;
    copies_.front().read(first, out);
    std::vector<std::byte> buffer(std::min(out.size(), kBlockSize));
    for (const Tensor& copy : copies_ | std::views::drop(1)) {
      for (std::size_t done = 0; done < out.size(); done += buffer.size()) {
        const std::span<std::byte> block =
            std::span(buffer).first(std::min(buffer.size(), out.size() - done));
        copy.read(first + static_cast<std::int64_t>(done / element_size(dtype())), block);
        if (std::memcmp(block.data(), &out[done], block.size()) != 0) throw Error(difference_);
      }
    }
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    for (const Tensor& copy : copies_) copy.source().will_read(first, count);
  }

  void list_storages(std::vector<const Storage*>& out) const override {
    for (const Tensor& copy : copies_) copy.source().list_storages(out);
  }

  [[nodiscard]] bool scattered() const override { return copies_.front().source().scattered(); }

 private:
  std::vector<Tensor> copies_;
  Error difference_;
};

}  // namespace

Tensor checked_against_copies(std::span<const Tensor> copies, Error difference) {
  if (copies.size() == 1 || !copies.front().has_data()) return copies.front();
  return Tensor(std::make_shared<Replicated>(copies, std::move(difference)));
}

}  // namespace ckpt
