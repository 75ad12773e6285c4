// The names that training frameworks give to the weights of transformers' models.
#pragma once

#include "architectures/name_rules.hpp"

namespace ckpt {

struct Dialect {
  std::string_view name;
  /// To transformers' names.
  NameRules rules;
  /// The values of `model_type` for which the rules are right.
  std::span<const std::string_view> model_types;
};

/// Megatron-Core, with or without Transformer Engine, and the model class from before it.
[[nodiscard]] const Dialect& megatron_dialect();
/// Meta's Llama code, whose names torchtitan has kept.
[[nodiscard]] const Dialect& meta_dialect();

/// The dialect whose rules know most of these names, if they know more than half.
[[nodiscard]] const Dialect* dialect_of(const Names& names);

}  // namespace ckpt
