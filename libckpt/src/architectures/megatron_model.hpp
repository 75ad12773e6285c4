#pragma once

#include "architectures/saved_arguments.hpp"
#include "architectures/trained_model.hpp"

namespace ckpt {

/// Throws, naming the setting, if the model computes something that none of the known families does.
[[nodiscard]] TrainedModel megatron_model(const SavedArguments& arguments, bool is_before_core);

}  // namespace ckpt
