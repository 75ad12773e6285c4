// The fields of the four supported LibTorch optimizers, under Python's names. Both loading and saving use
// these lists.
#pragma once

#include <concepts>

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "ckpt/value.hpp"

#include "base/fail.hpp"

namespace ckpt::torch {

namespace optim = ::torch::optim;

/// Settings that select Python's implementation of a step. They change no result, but dcp.load needs them.
void kernel_choices(auto& visitor, bool has_capturable, bool has_fused) {
  visitor.kernel_choice("foreach", Value());
  if (has_capturable) visitor.kernel_choice("capturable", Value::boolean(false));
  visitor.kernel_choice("differentiable", Value::boolean(false));
  if (has_fused) visitor.kernel_choice("fused", Value());
}

/// A visitor provides `setting(name, field)`, `fixed(name, value)` for settings that LibTorch cannot change,
/// and `step(field)` and `moment(name, field, is_used)` for the state.
struct SgdFields {
  static constexpr std::string_view kName = "SGD";
  using Options = optim::SGDOptions;
  using State = optim::SGDParamState;

  static void settings(Options& options, auto& visitor) {
    visitor.setting("lr", options.lr());
    visitor.setting("momentum", options.momentum());
    visitor.setting("dampening", options.dampening());
    visitor.setting("weight_decay", options.weight_decay());
    visitor.setting("nesterov", options.nesterov());
    visitor.fixed("maximize", false);
    kernel_choices(visitor, /*has_capturable=*/false, /*has_fused=*/true);
  }

  static void state(State& state, const Options& /*options*/, auto& visitor) {
    visitor.moment("momentum_buffer", state.momentum_buffer(), true);
  }
};

template <typename AdamOptions, typename AdamState>
struct AdamFields {
  static constexpr bool kDecoupled = std::same_as<AdamOptions, optim::AdamWOptions>;
  static constexpr std::string_view kName = kDecoupled ? "AdamW" : "Adam";
  using Options = AdamOptions;
  using State = AdamState;

  static void settings(Options& options, auto& visitor) {
    visitor.setting("lr", options.lr());
    visitor.setting("betas", options.betas());
    visitor.setting("eps", options.eps());
    visitor.setting("weight_decay", options.weight_decay());
    visitor.setting("amsgrad", options.amsgrad());
    visitor.fixed("maximize", false);
    kernel_choices(visitor, /*has_capturable=*/true, /*has_fused=*/true);
    visitor.fixed("decoupled_weight_decay", kDecoupled);
  }

  static void state(State& state, const Options& options, auto& visitor) {
    visitor.step(state.step());
    visitor.moment("exp_avg", state.exp_avg(), true);
    visitor.moment("exp_avg_sq", state.exp_avg_sq(), true);
    visitor.moment("max_exp_avg_sq", state.max_exp_avg_sq(), options.amsgrad());
  }
};

struct RmsPropFields {
  static constexpr std::string_view kName = "RMSprop";
  using Options = optim::RMSpropOptions;
  using State = optim::RMSpropParamState;

  static void settings(Options& options, auto& visitor) {
    visitor.setting("lr", options.lr());
    visitor.setting("momentum", options.momentum());
    visitor.setting("alpha", options.alpha());
    visitor.setting("eps", options.eps());
    visitor.setting("centered", options.centered());
    visitor.setting("weight_decay", options.weight_decay());
    visitor.fixed("maximize", false);
    kernel_choices(visitor, /*has_capturable=*/true, /*has_fused=*/false);
  }

  static void state(State& state, const Options& options, auto& visitor) {
    visitor.step(state.step());
    visitor.moment("square_avg", state.square_avg(), true);
    visitor.moment("momentum_buffer", state.momentum_buffer(), options.momentum() > 0);
    visitor.moment("grad_avg", state.grad_avg(), options.centered());
  }
};

/// Calls `use` with the fields of the optimizer's kind.
auto with_fields(const optim::Optimizer& optimizer, const auto& use) {
  const optim::OptimizerOptions* options = &optimizer.defaults();
  if (dynamic_cast<const optim::SGDOptions*>(options) != nullptr) return use(SgdFields());
  if (dynamic_cast<const optim::AdamOptions*>(options) != nullptr)
    return use(AdamFields<optim::AdamOptions, optim::AdamParamState>());
  if (dynamic_cast<const optim::AdamWOptions*>(options) != nullptr)
    return use(AdamFields<optim::AdamWOptions, optim::AdamWParamState>());
  if (dynamic_cast<const optim::RMSpropOptions*>(options) != nullptr) return use(RmsPropFields());
  unsupported("only SGD, Adam, AdamW and RMSprop can be saved and loaded");
}

}  // namespace ckpt::torch
