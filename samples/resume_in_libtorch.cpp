// Takes one more step from a Python checkpoint in LibTorch, and saves so that Python can go on:
//   resume-in-libtorch samples/fsdp-step-3 next.pt
#include <iostream>

#include <ckpt/ckpt.hpp>
#include <ckpt/torch.hpp>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: resume-in-libtorch IN OUT\n";
    return 2;
  }
  try {
    namespace nn = torch::nn;
    nn::Sequential model(nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 16), nn::ReLU(), nn::Linear(16, 3));
    torch::optim::AdamW optimizer(model->parameters());

    const ckpt::Checkpoint in = ckpt::open(argv[1]);
    ckpt::torch::load_weights(*model, in);
    ckpt::torch::load_optimizer(optimizer, *model, in);

    model->forward(torch::ones({1, 8})).square().mean().backward();
    optimizer.step();

    ckpt::Checkpoint out;
    out.root = out.tree.dict();
    out.tree.set(out.root, "model", ckpt::torch::state_dict(out.tree, *model));
    out.tree.set(out.root, "optimizer", ckpt::torch::state_dict(out.tree, optimizer));
    ckpt::save(out, argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
