// Layers are built in separate statements, because C++ does not specify the evaluation order of arguments,
// and that order would decide their random weights.
#include "engine/models.hpp"

#include <algorithm>

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include "ckpt/select.hpp"
#include "ckpt/torch.hpp"

#include "engine/layers.hpp"
#include "graph/graph_model.hpp"

namespace trainer {
namespace {

namespace nn = torch::nn;

void require_input(bool fits, const at::Tensor& input, std::string_view wanted) {
  if (fits) return;
  usage_error("the model takes {}, but a sample is {} {}", wanted, c10::toString(input.scalar_type()),
              ckpt::shape_text(input.sizes().slice(1).vec()));
}

/// A layer from one tensor to one tensor.
Layer simple_layer(std::vector<at::Tensor> parameters, std::function<at::Tensor(const at::Tensor&)> apply) {
  return {std::move(parameters), [apply = std::move(apply)](const Values& inputs) {
            return Values{apply(inputs.front().toTensor())};
          }};
}

/// Adds modules to a Sequential that gives them their names, and makes one layer of them.
class LayerBuilder {
 public:
  explicit LayerBuilder(nn::Sequential named) : named_(std::move(named)) {}

  LayerBuilder& then(const auto& module) {
    named_->push_back(module);
    own_->push_back(module);
    return *this;
  }

  [[nodiscard]] Layer layer() const {
    return simple_layer(own_->parameters(),
                        [own = own_.ptr()](const at::Tensor& input) { return own->forward(input); });
  }

 private:
  nn::Sequential named_;
  nn::Sequential own_;
};

class Mlp final : public Model {
 public:
  Mlp(const MlpConfig& config, BatchNormSync sync) : Model(sync) {
    add_layer(simple_layer({}, [size = config.input_dim](const at::Tensor& input) {
      require_input(input.is_floating_point() && input.numel() == input.size(0) * size, input,
                    fmt::format("{} real numbers", size));
      return input.reshape({-1, size});
    }));
    const nn::Sequential mlp = register_module("mlp", nn::Sequential());
    std::int64_t width = config.input_dim;
    for (const std::int64_t hidden : config.hidden_dims) {
      LayerBuilder builder(mlp);
      builder.then(nn::Linear(std::exchange(width, hidden), hidden));
      if (config.use_batchnorm) builder.then(std::make_shared<BatchNorm>(hidden, normalizer));
      if (config.dropout > 0) builder.then(std::make_shared<Dropout>(config.dropout, generator));
      add_layer(builder.then(nn::ReLU()).layer());
    }
    add_layer(LayerBuilder(mlp).then(nn::Linear(width, config.output_dim)).layer());
    if (config.unused_dim > 0) register_module("unused", nn::Linear(width, config.unused_dim));
  }
};

class ConvNet final : public Model {
 public:
  ConvNet(const ConvNetConfig& config, BatchNormSync sync) : Model(sync) {
    add_layer(simple_layer({}, [channels = config.in_channels](const at::Tensor& input) {
      require_input(input.is_floating_point() && input.dim() == 4 && input.size(1) == channels, input,
                    fmt::format("images of {} channels", channels));
      return input;
    }));
    const nn::Sequential features = register_module("features", nn::Sequential());
    std::int64_t width = config.in_channels;
    for (const std::int64_t channels : config.channels) {
      LayerBuilder builder(features);
      builder.then(
          nn::Conv2d(nn::Conv2dOptions(std::exchange(width, channels), channels, 3).padding(1).bias(false)));
      add_layer(builder.then(std::make_shared<BatchNorm>(channels, normalizer)).then(nn::ReLU()).layer());
    }
    const auto classifier = register_module("classifier", nn::Linear(width, config.num_classes));
    add_layer(simple_layer(classifier->parameters(), [classifier](const at::Tensor& input) {
      return classifier->forward(input.mean({2, 3}));
    }));
  }
};

class TransformerBlock : public nn::Module {
 public:
  TransformerBlock(std::int64_t dim, std::int64_t heads)
      : heads_(heads),
        attention_norm_(register_module("attention_norm", nn::LayerNorm(nn::LayerNormOptions({dim})))),
        qkv_(register_module("qkv", nn::Linear(nn::LinearOptions(dim, 3 * dim).bias(false)))),
        out_(register_module("out", nn::Linear(dim, dim))),
        mlp_norm_(register_module("mlp_norm", nn::LayerNorm(nn::LayerNormOptions({dim})))),
        up_(register_module("up", nn::Linear(dim, 4 * dim))),
        down_(register_module("down", nn::Linear(4 * dim, dim))) {}

  at::Tensor forward(const at::Tensor& input) {
    const std::vector<at::Tensor> qkv =
        qkv_(attention_norm_(input)).unflatten(-1, {3, heads_, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const at::Tensor attended =
        at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
    const at::Tensor mixed = input + out_(attended.transpose(1, 2).flatten(2));
    return mixed + down_(at::gelu(up_(mlp_norm_(mixed))));
  }

 private:
  std::int64_t heads_;
  nn::LayerNorm attention_norm_;
  nn::Linear qkv_;
  nn::Linear out_;
  nn::LayerNorm mlp_norm_;
  nn::Linear up_;
  nn::Linear down_;
};

class Transformer final : public Model {
 public:
  explicit Transformer(const TransformerConfig& config) : Model({}) {
    const auto embedding = register_module("embedding", nn::Embedding(config.vocab_size, config.dim));
    const auto position = register_module("position", nn::Embedding(config.max_length, config.dim));
    const nn::Sequential blocks = register_module("blocks", nn::Sequential());
    const auto norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({config.dim})));
    const auto head = register_module("head", std::make_shared<TiedLinear>(embedding->weight));
    // Unit variance would make the tied head's first logits huge.
    constexpr double kEmbeddingScale = 0.1;
    embedding->weight.detach().mul_(kEmbeddingScale);
    position->weight.detach().mul_(kEmbeddingScale);

    add_layer(simple_layer({embedding->weight, position->weight},
                           [config, embedding, position](const at::Tensor& input) {
                             require_tokens(input, config);
                             return embedding->forward(input) + position->forward(at::arange(input.size(1)));
                           }));
    for (std::int64_t layer = 0; layer < config.num_layers; ++layer)
      add_layer(LayerBuilder(blocks)
                    .then(std::make_shared<TransformerBlock>(config.dim, config.num_heads))
                    .layer());
    add_layer(
        simple_layer({norm->weight, norm->bias, embedding->weight},
                     [norm, head](const at::Tensor& input) { return head->forward(norm->forward(input)); }));
  }

 private:
  static void require_tokens(const at::Tensor& input, const TransformerConfig& config) {
    const bool fits = input.scalar_type() == at::kLong && input.dim() == 2 &&
                      input.size(1) <= config.max_length && input.min().item<std::int64_t>() >= 0 &&
                      input.max().item<std::int64_t>() < config.vocab_size;
    require_input(fits, input, fmt::format("up to {} tokens below {}", config.max_length, config.vocab_size));
  }
};

std::shared_ptr<Model> build(const MlpConfig& config, BatchNormSync sync) {
  return std::make_shared<Mlp>(config, sync);
}
std::shared_ptr<Model> build(const ConvNetConfig& config, BatchNormSync sync) {
  return std::make_shared<ConvNet>(config, sync);
}
std::shared_ptr<Model> build(const TransformerConfig& config, BatchNormSync /*sync*/) {
  return std::make_shared<Transformer>(config);
}

}  // namespace

Values Model::forward(Values inputs) const {
  for (const Layer& layer : layers_) inputs = layer.apply(inputs);
  return inputs;
}

std::vector<Parameter> Model::trainable() const {
  const auto buffers = named_buffers();
  std::vector<Parameter> parameters;
  for (const auto& [name, tensor] : ckpt::torch::named_weights(*this)) {
    const auto is_tied = [&tensor](const Parameter& earlier) { return earlier.tensor.is_same(tensor); };
    if (!tensor.requires_grad() || std::ranges::any_of(parameters, is_tied)) continue;
    parameters.push_back(
        {name, tensor, buffers.contains(name.substr(0, name.rfind('.') + 1) + "running_mean")});
  }
  return parameters;
}

std::shared_ptr<Model> make_model(const ModelConfig& config, BatchNormSync sync) {
  std::shared_ptr<Model> model =
      config.exported ? make_graph_model(config.exported, sync)
                      : std::visit([&](const auto& architecture) { return build(architecture, sync); },
                                   config.architecture);
  for (const std::string& glob : config.frozen) {
    bool any = false;
    for (const auto& parameter : model->named_parameters()) {
      if (!ckpt::Filter{.include = {glob}}.includes(parameter.key())) continue;
      parameter.value().set_requires_grad(false);
      any = true;
    }
    if (!any) usage_error("\"model.frozen\" has \"{}\", which matches no parameter", glob);
  }
  return model;
}

}  // namespace trainer
