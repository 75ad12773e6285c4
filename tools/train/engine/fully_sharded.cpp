// FSDP. Each layer has an autograd graph of its own, so that the backward pass can gather and free the layers
// one by one with no hooks.
#include <algorithm>

#include <torch/csrc/autograd/autograd.h>

#include "engine/autocast.hpp"
#include "engine/parallel.hpp"

namespace trainer {
namespace {

/// The same values, as the leaves of a new autograd graph.
Values as_leaves(Values values) {
  for (c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().requires_grad())
      value = value.toTensor().detach().set_requires_grad(true);
  }
  return values;
}

bool has_gradient(const c10::IValue& leaf) {
  return leaf.isTensor() && leaf.toTensor().grad().defined();
}

/// Continues the backward pass from the `leaves` that were made of `outputs`.
void backward_from(const Values& leaves, const Values& outputs) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> gradients;
  for (std::size_t index = 0; index < leaves.size(); ++index) {
    if (!has_gradient(leaves[index])) continue;
    roots.push_back(outputs[index].toTensor());
    gradients.push_back(leaves[index].toTensor().grad());
  }
  torch::autograd::backward(roots, gradients);
}

class FullySharded final : public Parallel {
 public:
  FullySharded(std::shared_ptr<Model> wrapped, Shards& shards, const Request& request, const Group& group)
      : Parallel(std::move(wrapped)), shards_(&shards), request_(&request), group_(&group) {}

  Values forward(const Values& inputs, bool /*completes_step*/) override {
    if (request_->config.distributed.broadcast_buffers == BufferBroadcast::forward_pass)
      group_->broadcast(model().buffers());
    passes_.clear();
    Values flowing = inputs;
    for (const Layer& layer : model().layers()) {
      Pass& pass = passes_.emplace_back(Pass{&layer, flowing});
      if (request_->checkpoints_activations) pass.random_state = model().generator.get_state();
      shards_->gather(layer);
      const Values outputs = layer.apply(flowing);
      at::autocast::clear_cache();  // it would keep a whole copy of each weight
      shards_->release(layer);
      if (!request_->checkpoints_activations) pass.outputs = outputs;
      flowing = as_leaves(outputs);
    }
    return outputs_ = flowing;
  }

  void backward(const at::Tensor& loss) override {
    loss.backward();
    // Running a layer again must not count its batch twice in batch norm's statistics.
    const std::vector<at::Tensor> buffers =
        request_->checkpoints_activations ? model().buffers() : std::vector<at::Tensor>();
    std::vector<at::Tensor> kept;
    for (const at::Tensor& buffer : buffers) kept.push_back(buffer.clone());

    // Backpropagation stops once all earlier layers are frozen.
    for (Values leaves = outputs_; std::ranges::any_of(leaves, has_gradient) && !passes_.empty();
         passes_.pop_back()) {
      const Pass& pass = passes_.back();
      shards_->gather(*pass.layer);
      backward_from(leaves, request_->checkpoints_activations ? run_again(pass) : pass.outputs);
      shards_->release(*pass.layer, request_->fault != Fault::gradients_not_reduced);
      leaves = pass.inputs;
    }
    for (std::size_t index = 0; index < buffers.size(); ++index) buffers[index].copy_(kept[index]);
  }

 private:
  struct Pass {
    const Layer* layer;
    Values inputs;   // the leaves of the layer's autograd graph
    Values outputs;  // empty under activation checkpointing, which saves `random_state` instead
    at::Tensor random_state;
  };

  [[nodiscard]] Values run_again(const Pass& pass) const {
    const Autocast autocast(request_->config.autocast);
    model().generator.set_state(pass.random_state);
    return pass.layer->apply(pass.inputs);
  }

  Shards* shards_;
  const Request* request_;
  const Group* group_;
  std::vector<Pass> passes_;
  Values outputs_;
};

}  // namespace

std::unique_ptr<Parallel> fully_sharded(std::shared_ptr<Model> model, Shards& shards, const Request& request,
                                        const Group& group) {
  return std::make_unique<FullySharded>(std::move(model), shards, request, group);
}

}  // namespace trainer
