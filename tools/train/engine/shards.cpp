#include "engine/shards.hpp"

#include <ATen/native/Resize.h>

namespace trainer {
namespace {

void set_memory(const at::Tensor& tensor, bool is_needed) {
  at::native::resize_bytes_cpu(tensor.storage().unsafeGetStorageImpl(), is_needed ? tensor.nbytes() : 0);
}

ckpt::Shape with_rows(ckpt::Shape shape, std::int64_t rows) {
  shape.front() = rows;
  return shape;
}

}  // namespace

Shards::Shards(const Model& model, const Group& group) : group_(&group) {
  for (const at::Tensor& parameter : model.parameters()) {
    if (cut_of(parameter) != nullptr) continue;  // tied
    const Cut cut{parameter.sizes().vec(), ckpt::shard_rows(parameter.size(0), group.rank(), group.size())};
    const std::int64_t most = ckpt::shard_rows(parameter.size(0), 0, group.size()).count;
    const Sharded sharded{cut, at::zeros(with_rows(cut.shape, most), parameter.scalar_type()),
                          at::empty(with_rows(cut.shape, most * group.size()), parameter.scalar_type())};
    set_memory(sharded.whole, false);
    parameter.set_data(sharded.own.narrow(0, 0, cut.own.count)
                           .copy_(parameter.detach().narrow(0, cut.own.first, cut.own.count)));
    parameters_.emplace(parameter.unsafeGetTensorImpl(), sharded);
  }
}

void Shards::gather(const Layer& layer) {
  for (const at::Tensor& parameter : layer.parameters) {
    Sharded& sharded = parameters_.at(parameter.unsafeGetTensorImpl());
    set_memory(sharded.whole, true);
    group_->all_gather(sharded.whole, sharded.own);
    sharded.own_gradient = std::exchange(parameter.mutable_grad(), {});
    parameter.set_data(sharded.whole.narrow(0, 0, sharded.cut.shape.front()));
  }
}

void Shards::release(const Layer& layer, bool reduces) {
  for (const at::Tensor& parameter : layer.parameters) {
    Sharded& sharded = parameters_.at(parameter.unsafeGetTensorImpl());
    parameter.set_data(sharded.own.narrow(0, 0, sharded.cut.own.count));
    set_memory(sharded.whole, false);
    at::Tensor& total = parameter.mutable_grad();
    at::Tensor gradient = std::exchange(total, std::exchange(sharded.own_gradient, {}));
    if (!gradient.defined()) continue;
    const at::Tensor own = scatter_mean(sharded, std::move(gradient), reduces);
    total = total.defined() ? total.add_(own) : own;
  }
}

at::Tensor Shards::scatter_mean(const Sharded& sharded, at::Tensor gradient, bool reduces) const {
  const ckpt::Rows rows = sharded.cut.own;
  if (!reduces) return gradient.narrow(0, rows.first, rows.count).clone();
  // Dividing first rounds as DDP does.
  gradient = gradient.contiguous().div_(group_->size());
  if (const std::int64_t lacking = sharded.whole.size(0) - gradient.size(0); lacking > 0)
    gradient = at::cat({gradient, gradient.new_zeros(with_rows(sharded.cut.shape, lacking))});
  const at::Tensor own = at::empty_like(sharded.own);
  group_->reduce_scatter(own, gradient);
  return own.narrow(0, 0, rows.count);
}

Values Shards::evaluate(const Model& model, Values inputs) {
  const bool has_batch = !inputs.empty();
  for (const Layer& layer : model.layers()) {
    gather(layer);
    if (has_batch) inputs = layer.apply(inputs);
    release(layer);
  }
  return inputs;
}

const Shards::Cut* Shards::cut_of(const at::Tensor& parameter) const {
  const auto found = parameters_.find(parameter.unsafeGetTensorImpl());
  return found == parameters_.end() ? nullptr : &found->second.cut;
}

}  // namespace trainer
