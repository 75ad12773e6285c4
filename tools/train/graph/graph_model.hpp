#pragma once

#include <memory>

#include "engine/models.hpp"

namespace trainer {

/// A model with the names, the ties and the weights of the archive, which runs its graph.
[[nodiscard]] std::shared_ptr<Model> make_graph_model(const ExportedModelPtr& exported, BatchNormSync sync);

}  // namespace trainer
