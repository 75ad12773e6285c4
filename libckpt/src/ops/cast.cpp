#include "ops/cast.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/names.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/quantization.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/subclasses.hpp"
#include "stream/tiles.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/substitute.hpp"

namespace ckpt {
namespace {

class CastSource final : public Tensor::Source {
 public:
  CastSource(Tensor original, DType dtype, CastOptions options)
      : Source(dtype, original.shape()), original_(std::move(original)), options_(options) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const std::size_t from = element_size(original_.dtype());
    const std::size_t to = element_size(dtype());
    const std::size_t most = tile_size(original_) / from;
    Buffer buffer;
    while (!out.empty()) {
      const std::size_t count = std::min(most, out.size() / to);
      const std::span<std::byte> elements = buffer.take(count * from);
      original_.read(first, elements);
      if (convert(original_.dtype(), elements, dtype(), out.first(count * to)) > 0 &&
          !options_.allow_overflow)
        bad_request({{Action::allow_non_finite, "to let such values overflow"}},
                    "the cast overflows, because the tensor has a value that is too large for {}; choose a "
                    "dtype with a wider range",
                    dtype_name(dtype()));
      first += static_cast<std::int64_t>(count);
      out = out.subspan(count * to);
    }
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    original_.source().will_read(first, count);
  }
  void list_storages_in(std::int64_t first, std::int64_t count,
                        std::vector<const Storage*>& out) const override {
    original_.source().list_storages_in(first, count, out);
  }
  void list_storages(std::vector<const Storage*>& out) const override {
    original_.source().list_storages(out);
  }
  [[nodiscard]] bool scattered() const override { return original_.source().scattered(); }

 private:
  Tensor original_;
  CastOptions options_;
};

/// Whether the tensor is training state: it lies in a recognised optimizer, or its path has a name that
/// trainers commonly use for such state.
bool is_optimizer_path(const Visit& at, std::span<const Part> optimizers) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"optimizer", "optimizers", "optim", "scaler", "scheduler"});
  return is_training_state_key(at.label) || is_moment_name(at.label.substr(at.label.rfind('.') + 1)) ||
         at.path.find("exp_avg") != std::string::npos ||
         mentions(std::string_view(at.path).substr(0, at.path.size() - at.label.size()), kWords) ||
         std::ranges::any_of(optimizers, [&](const Part& optimizer) { return optimizer.holds(at.path); });
}

/// These must not be cast: in bfloat16, a step of 1001 would become 1000, and an EMA decay of 0.9999 would
/// become 1.
bool is_counter_or_rate(std::string_view key, const Tensor& tensor) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"step", "steps", "iter", "iteration", "epoch", "updates", "lr", "decay"});
  return tensor.shape().empty() && mentions(key.substr(key.rfind('.') + 1), kWords);
}

/// Master weights exist only for their precision, so casting them would defeat their purpose.
bool is_master_weight(std::string_view path) {
  return path.find("master") != std::string_view::npos || path.find("fp32") != std::string_view::npos ||
         path.find("optimizer.state.param.") != std::string_view::npos;
}

/// Adam's second moments are squares of small gradients, which float16 and float8 flush to zero.
bool has_range_of_float32(DType dtype) {
  return dtype == DType::bfloat16 || dtype == DType::float32 || dtype == DType::float64;
}

/// Sparse and nested tensors take their dtype from the tensor of values inside them.
bool is_sparse_or_nested(Value value) {
  const Value builder = value.object().callable;
  return builder.is_global("torch._utils._rebuild_sparse_tensor") ||
         builder.is_global("torch._utils._rebuild_nested_tensor") ||
         builder.is_global("torch._utils._rebuild_parameter");
}

struct CastPlan {
  std::vector<NamedTensor> tensors;
  std::vector<Value> nodes;
  Names quantized;
  std::size_t kept_optimizer_tensors = 0;
};

CastPlan plan_cast(Value root, DType dtype) {
  const std::vector<Part> optimizers = find_parts(root, Role::optimizer);
  const Quantization quantization(root);
  const auto would_change = [dtype](const Tensor& tensor) {
    return is_floating_point(tensor.dtype()) && tensor.dtype() != dtype;
  };
  std::unordered_set<const void*> seen;
  CastPlan found;
  walk(root, [&](const Visit& at) {
    if (!is_tensor_like(at.value)) return true;
    if (!seen.insert(at.value.identity()).second) return false;
    if (!at.value.is(Kind::tensor) && is_sparse_or_nested(at.value)) return true;
    const bool is_plain = at.value.is(Kind::tensor);
    const std::vector<NamedTensor> inside = list_tensors(at.value);
    if (is_plain ? !would_change(at.value.tensor())
                 : std::ranges::none_of(inside, would_change, &NamedTensor::tensor))
      return false;
    const Tensor& tensor = inside.front().tensor;
    const bool is_training_state = is_optimizer_path(at, optimizers);
    if (is_counter_or_rate(at.label, tensor) ||
        (is_training_state && (tensor.shape().empty() || at.label == "step" || at.label.ends_with(".step") ||
                               is_master_weight(at.path))))
      return false;
    if (quantization.covers(tensor)) {
      found.quantized.push_back(path_text(at.path));
    } else if (is_training_state && !has_range_of_float32(dtype)) {
      ++found.kept_optimizer_tensors;
    } else if (!is_plain) {
      // The remedy has no value, since the keys may have lost their wrappers after the filter saw them.
      unsupported({{Action::exclude, "to drop such tensors"}},
                  "tensor \"{}\" is of a tensor subclass, which only its own Python code can cast; keep the "
                  "saved dtypes instead",
                  path_text(at.path));
    } else {
      found.tensors.push_back({at.path, tensor});
      found.nodes.push_back(at.value);
    }
    return false;
  });
  return found;
}

/// A wrapper records the dtype of its weight, and so cannot stay around one that is cast.
void unwrap_training_weights(Checkpoint& checkpoint) {
  Substitutes weights;
  walk(checkpoint.root, [&](const Visit& at) {
    if (const Value weight = without_training_wrapper(at.value); weight.identity() != at.value.identity())
      weights.emplace(at.value.identity(), weight);
    return !is_tensor_like(at.value);
  });
  if (!weights.empty()) checkpoint.root = substitute(checkpoint.root, weights);
}

/// A tensor subclass names its device among the arguments that rebuild it.
void move_subclass_to_cpu(Tree& tree, Value subclass) {
  walk(subclass, [&](const Visit& at) {
    if (at.value.is(Kind::object) && at.value.object().callable.is_global("torch.device") &&
        !at.value.object().arguments.items().empty() &&
        !at.value.object().arguments.at(std::size_t{0}).is_string("meta"))
      at.value.object().arguments = tree.tuple({tree.string("cpu")});
    return true;
  });
}

}  // namespace

Tensor cast_tensor(const Tensor& tensor, DType dtype, const CastOptions& options) {
  return tensor.dtype() == dtype ? tensor : Tensor(std::make_shared<CastSource>(tensor, dtype, options));
}

CastReport cast(Checkpoint& checkpoint, DType dtype, const CastOptions& options) {
  if (!is_cast_target(dtype)) {
    bad_request("cannot cast to {}; choose float64, float32, float16, bfloat16 or a signed float8",
                dtype_name(dtype));
  }
  unwrap_training_weights(checkpoint);
  const CastPlan found = in_file(checkpoint.origin.name, [&] { return plan_cast(checkpoint.root, dtype); });
  const std::vector<std::size_t> firsts = first_of_ties(found.tensors);

  for (std::size_t index = 0; index < firsts.size(); ++index) {
    const Tensor& original = found.tensors[index].tensor;
    Tensor& result = found.nodes[index].tensor_object().tensor;
    if (firsts[index] != index) {
      result = found.nodes[firsts[index]].tensor();
    } else if (!original.has_data()) {
      result = Tensor::meta(dtype, original.shape(), original.strides());
    } else {
      result = Tensor(std::make_shared<CastSource>(original, dtype, options));
    }
  }
  if (!found.quantized.empty())
    checkpoint.note("quantized tensors and their scales keep their dtypes: " + list_some(found.quantized));
  if (found.kept_optimizer_tensors > 0)
    checkpoint.note(
        fmt::format("the optimizer state keeps its dtype, since {} would turn its small values into zeros",
                    dtype_name(dtype)));
  return {found.tensors.size()};
}

void move_to_cpu(Checkpoint& checkpoint) {
  walk(checkpoint.root, [&](const Visit& at) {
    if (at.value.is(Kind::object) && is_tensor_like(at.value))
      move_subclass_to_cpu(checkpoint.tree, at.value);
    if ((at.value.is(Kind::tensor) || at.value.is(Kind::storage)) && at.value.tensor().has_data()) {
      at.value.tensor_object().device = "cpu";
    }
    return true;
  });
}

}  // namespace ckpt
