// From the keys that torch_dist stores to the names in the model's state dict.
#pragma once

#include <string>
#include <vector>

#include "ckpt/value.hpp"

#include "architectures/saved_arguments.hpp"

namespace ckpt::megatron {

/// The model's tensors that one stored tensor holds: one for each layer and expert.
[[nodiscard]] std::vector<NamedTensor> unstacked(const std::string& key, const Tensor& tensor,
                                                 const SavedArguments& arguments);

/// The state dict, in the order of Megatron's GPT model.
[[nodiscard]] Value unstacked_model(Value stored, const SavedArguments& arguments, Tree& tree);

}  // namespace ckpt::megatron
