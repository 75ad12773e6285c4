// What both of Megatron's layouts save beside the model.
#pragma once

#include <string>
#include <string_view>

#include "ckpt/checkpoint.hpp"

#include "architectures/saved_arguments.hpp"

namespace ckpt::megatron {

/// Marks a whole model, whose `args` still have the parallel sizes of its run.
constexpr std::string_view kConsolidatedKey = "consolidated";

struct ParallelSizes {
  explicit ParallelSizes(const SavedArguments& arguments);

  /// For Origin::layout, as in "Megatron torch_dist (tensor parallel 2, pipeline parallel 4)".
  [[nodiscard]] std::string describe(std::string_view layout) const;

  std::int64_t tensor;
  std::int64_t pipeline;
  std::int64_t virtual_pipeline;
  std::int64_t expert;
};

/// Whether the model's modules are Megatron's own, which need no `_extra_state` in order to load.
[[nodiscard]] bool has_local_modules(const SavedArguments& arguments);

/// Makes the root `{model, optimizer, args, iteration, ...}`. `saved` is a dict in the tree of `out`; its
/// own model and optimizer are left out, and so is what belongs to single ranks.
void set_root(Value model, Value optimizer, Value saved, Checkpoint& out);

[[noreturn]] void refuse_unnamed_optimizer(std::string_view form);

}  // namespace ckpt::megatron
