#include "ckpt/cast.hpp"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "io/bytes.hpp"
#include "io/fail.hpp"
#include "model/numbers.hpp"
#include "model/tiles.hpp"

namespace ckpt {
namespace {

class CastSource final : public Tensor::Source {
 public:
  CastSource(Tensor original, DType dtype)
      : Source(dtype, original.shape()), original_(std::move(original)) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const std::size_t from = element_size(original_.dtype());
    const std::size_t to = element_size(dtype());
    const std::size_t most = tile_size(original_) / from;
    Buffer buffer;
    while (!out.empty()) {
      const std::size_t count = std::min(most, out.size() / to);
      const std::span<std::byte> elements = buffer.take(count * from);
      original_.read(first, elements);
      overflows_ += convert(original_.dtype(), elements, dtype(), out.first(count * to));
      first += static_cast<std::int64_t>(count);
      out = out.subspan(count * to);
    }
  }
  void list_storages(std::vector<const Storage*>& out) const override {
    original_.source().list_storages(out);
  }
  [[nodiscard]] bool scattered() const override { return original_.source().scattered(); }

  [[nodiscard]] std::uint64_t overflows() const { return overflows_; }

 private:
  Tensor original_;
  mutable std::atomic<std::uint64_t> overflows_ = 0;
};

std::unordered_set<const void*> optimizer_scalars(Value root) {
  std::unordered_set<const void*> scalars;
  for (const Part& part : find_parts(root, Role::optimizer)) {
    walk(part.value, [&](const Visit& at) {
      const bool is_step = at.label == "step" || at.label.ends_with(".step");
      if (at.value.is(Kind::tensor) && (is_step || at.value.tensor().shape().empty())) {
        scalars.insert(at.value.identity());
      }
      return true;
    });
  }
  return scalars;
}

struct Castable {
  std::vector<NamedTensor> tensors;
  std::vector<Value> nodes;
  std::vector<std::string> opaque;
};

Castable find_castable(Value root, DType dtype) {
  std::unordered_set<const void*> passed_over = optimizer_scalars(root);
  Castable found;
  walk(root, [&](const Visit& at) {
    if (!is_tensor_like(at.value)) return true;
    if (!passed_over.insert(at.value.identity()).second) return false;
    if (!at.value.is(Kind::tensor)) {
      found.opaque.push_back(path_text(at.path));
    } else if (const Tensor& tensor = at.value.tensor();
               is_floating_point(tensor.dtype()) && tensor.dtype() != dtype) {
      found.tensors.push_back({at.path, tensor});
      found.nodes.push_back(at.value);
    }
    return false;
  });
  return found;
}

}  // namespace

CastReport cast(Checkpoint& checkpoint, DType dtype) {
  if (!is_cast_target(dtype)) {
    bad_request("cannot cast to {}; choose float64, float32, float16, bfloat16 or a signed float8",
                dtype_name(dtype));
  }
  const Castable found = find_castable(checkpoint.root, dtype);
  const std::vector<std::size_t> firsts = first_of_ties(found.tensors);
  std::vector<std::pair<std::string, std::shared_ptr<const CastSource>>> sources;
  for (std::size_t index = 0; index < firsts.size(); ++index) {
    const auto& [path, original] = found.tensors[index];
    Tensor& result = found.nodes[index].tensor_object().tensor;
    if (firsts[index] != index) {
      result = found.nodes[firsts[index]].tensor();
    } else if (!original.has_data()) {
      result = Tensor::meta(dtype, original.shape(), original.strides());
    } else {
      result = Tensor(sources.emplace_back(path, std::make_shared<CastSource>(original, dtype)).second);
    }
  }
  if (!found.opaque.empty()) {
    checkpoint.warn(
        fmt::format("sparse, nested and subclassed tensors are not cast: {}", list_some(found.opaque)));
  }
  return {found.tensors.size(), [sources = std::move(sources)] {
            std::vector<Overflow> overflows;
            for (const auto& [path, source] : sources) {
              if (source->overflows() > 0) overflows.push_back({path, source->overflows()});
            }
            return overflows;
          }};
}

void move_to_cpu(Checkpoint& checkpoint) {
  walk(checkpoint.root, [](const Visit& at) {
    if ((at.value.is(Kind::tensor) || at.value.is(Kind::storage)) && at.value.tensor().has_data()) {
      at.value.tensor_object().device = "cpu";
    }
    return true;
  });
}

}  // namespace ckpt
