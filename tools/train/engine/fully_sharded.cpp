// FSDP. Each layer has an autograd graph of its own, so that the backward pass can gather and free the layers
// one by one with no hooks.
#include "engine/autocast.hpp"
#include "engine/parallel.hpp"

namespace trainer {
namespace {

class FullySharded final : public Parallel {
 public:
  FullySharded(std::shared_ptr<Model> wrapped, Shards& shards, const Request& request, const Group& group)
      : Parallel(std::move(wrapped)), shards_(&shards), request_(&request), group_(&group) {}

  at::Tensor forward(const at::Tensor& input, bool /*completes_step*/) override {
    if (request_->config.distributed.broadcast_buffers == BufferBroadcast::forward_pass)
      group_->broadcast(model().buffers());
    passes_.clear();
    at::Tensor flowing = input;
    for (const Layer& layer : model().layers()) {
      Pass& pass = passes_.emplace_back(Pass{&layer, flowing});
      if (request_->checkpoints_activations) pass.random_state = model().generator.get_state();
      shards_->gather(layer);
      const at::Tensor output = layer.apply(flowing);
      at::autocast::clear_cache();  // it would keep a whole copy of each weight
      shards_->release(layer);
      if (!request_->checkpoints_activations) pass.output = output;
      flowing = output.detach().set_requires_grad(output.requires_grad());
    }
    return logits_ = flowing;
  }

  void backward(const at::Tensor& loss) override {
    loss.backward();
    // Running a layer again must not count its batch twice in batch norm's statistics.
    const std::vector<at::Tensor> buffers =
        request_->checkpoints_activations ? model().buffers() : std::vector<at::Tensor>();
    std::vector<at::Tensor> kept;
    for (const at::Tensor& buffer : buffers) kept.push_back(buffer.clone());

    // Backpropagation stops once all earlier layers are frozen.
    for (at::Tensor gradient = logits_.grad(); gradient.defined() && !passes_.empty(); passes_.pop_back()) {
      const Pass& pass = passes_.back();
      shards_->gather(*pass.layer);
      (pass.output.defined() ? pass.output : run_again(pass)).backward(gradient);
      shards_->release(*pass.layer, request_->fault != Fault::gradients_not_reduced);
      gradient = pass.input.grad();
    }
    for (std::size_t index = 0; index < buffers.size(); ++index) buffers[index].copy_(kept[index]);
  }

 private:
  struct Pass {
    const Layer* layer;
    at::Tensor input;   // a leaf of the layer's autograd graph
    at::Tensor output;  // undefined under activation checkpointing, which saves `random_state` instead
    at::Tensor random_state;
  };

  [[nodiscard]] at::Tensor run_again(const Pass& pass) const {
    const Autocast autocast(request_->config.autocast);
    model().generator.set_state(pass.random_state);
    return pass.layer->apply(pass.input);
  }

  Shards* shards_;
  const Request* request_;
  const Group* group_;
  std::vector<Pass> passes_;
  at::Tensor logits_;
};

}  // namespace

std::unique_ptr<Parallel> fully_sharded(std::shared_ptr<Model> model, Shards& shards, const Request& request,
                                        const Group& group) {
  return std::make_unique<FullySharded>(std::move(model), shards, request, group);
}

}  // namespace trainer
