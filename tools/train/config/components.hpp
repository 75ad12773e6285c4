// The parts of a config that are chosen by their `name`.
#pragma once

#include "config/config.hpp"

namespace trainer {

[[nodiscard]] ModelConfig read_model(Section section);
/// Reads only `frozen`, since the exported model replaces whichever one the section describes.
[[nodiscard]] ModelConfig read_model(Section section, const ExportedModelPtr& exported);
[[nodiscard]] DatasetConfig read_dataset(Section section, bool is_train);
[[nodiscard]] OptimizerConfig read_optimizer(Section outer, std::int64_t phases);

}  // namespace trainer
