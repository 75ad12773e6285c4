#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>

#include "ckpt/ckpt.hpp"
#include "ckpt/torch.hpp"
// After LibTorch.
#include "catch.hpp"

namespace trainer {
namespace {

namespace nn = torch::nn;
using Keys = std::vector<std::string>;

nn::Sequential two_layers(std::int64_t outputs = 2) {
  return nn::Sequential(nn::Linear(2, 2), nn::Linear(2, outputs));
}

ckpt::Checkpoint saved(const nn::Module& model, const torch::optim::Optimizer* optimizer = nullptr) {
  ckpt::Checkpoint checkpoint;
  checkpoint.root = checkpoint.tree.dict();
  checkpoint.tree.set(checkpoint.root, "model", ckpt::torch::state_dict(checkpoint.tree, model));
  if (optimizer != nullptr)
    checkpoint.tree.set(checkpoint.root, "optimizer", ckpt::torch::state_dict(checkpoint.tree, *optimizer));
  return checkpoint;
}

TEST_CASE("weights load through wrappers, and strict loading names what does not fit") {
  const nn::Sequential source = two_layers();
  ckpt::Checkpoint checkpoint = saved(*source);
  ckpt::add_prefix(checkpoint, {.prefix = "module._orig_mod."});
  nn::Sequential target(nn::Linear(2, 2), nn::BatchNorm1d(nn::BatchNorm1dOptions(2).affine(false)));
  const at::Tensor before = target->parameters().front().clone();

  CHECK_THROWS_WITH(ckpt::torch::load_weights(*target, checkpoint),
                    ContainsSubstring("missing: 1.running_mean"));
  CHECK(target->parameters().front().equal(before));

  const ckpt::torch::LoadReport report = ckpt::torch::load_weights(*target, checkpoint, {.strict = false});
  CHECK(report.missing == Keys{"1.running_mean", "1.running_var", "1.num_batches_tracked"});
  CHECK(report.unexpected == Keys{"module._orig_mod.1.weight", "module._orig_mod.1.bias"});
  CHECK(target->parameters().front().equal(source->parameters().front()));
}

TEST_CASE("another shape is an error that changes nothing, or is skipped when not strict") {
  const nn::Sequential target = two_layers(3);
  const at::Tensor before = target->parameters().front().clone();
  const ckpt::Checkpoint checkpoint = saved(*two_layers());
  CHECK_THROWS_WITH(ckpt::torch::load_weights(*target.ptr(), checkpoint),
                    ContainsSubstring("\"1.weight\": the shape is [2, 2]"));
  CHECK(target->parameters().front().equal(before));

  const ckpt::torch::LoadReport report =
      ckpt::torch::load_weights(*target.ptr(), checkpoint, {.strict = false});
  CHECK(report.resized == Keys{"1.weight", "1.bias"});
  CHECK(report.missing.empty());
  CHECK_FALSE(target->parameters().front().equal(before));
}

TEST_CASE("optimizer state with names finds its parameters in any order") {
  nn::Sequential model = two_layers();
  torch::optim::Adam source(model->parameters(), torch::optim::AdamOptions(0.25));
  model->forward(at::randn({3, 2})).square().sum().backward();
  source.step();
  ckpt::Checkpoint checkpoint = saved(*model, &source);
  ckpt::arrange_optimizers(checkpoint, {.keys = ckpt::OptimizerKeys::name});

  std::vector<at::Tensor> reversed = model->parameters();
  std::ranges::reverse(reversed);
  torch::optim::Adam target(reversed);
  ckpt::torch::load_optimizer(target, *model, checkpoint);
  const auto moment = [](torch::optim::Adam& optimizer, const at::Tensor& parameter) {
    return dynamic_cast<torch::optim::AdamParamState&>(*optimizer.state().at(parameter.unsafeGetTensorImpl()))
        .exp_avg();
  };
  for (const at::Tensor& parameter : reversed)
    CHECK(moment(target, parameter).equal(moment(source, parameter)));
  CHECK(target.param_groups().front().options().get_lr() == 0.25);

  torch::optim::SGD other_kind(model->parameters(), 0.5);
  CHECK_THROWS_WITH(ckpt::torch::load_optimizer(other_kind, *model, checkpoint), ContainsSubstring("SGD"));
  CHECK(other_kind.param_groups().front().options().get_lr() == 0.5);
  CHECK_THROWS_WITH(ckpt::torch::load_optimizer(target, *model, saved(*model)),
                    ContainsSubstring("0 optimizer states"));
}

}  // namespace
}  // namespace trainer
