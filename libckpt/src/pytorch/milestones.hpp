// What the common trainers record in a checkpoint about its epoch, its step and its metric.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

#include "tree/run.hpp"

namespace ckpt {

/// Some trainers record a metric only for the file of a certain name.
[[nodiscard]] Milestone milestone_in(Value root, const std::string& file_name);

/// Of a checkpoint as it was opened. A run may know more than the file does.
[[nodiscard]] Milestone milestone_of(const Checkpoint& checkpoint);

/// The states of Lightning's ModelCheckpoint callbacks.
[[nodiscard]] std::vector<Value> lightning_savers(Value root);

/// The file's name in a path that such a state holds, from any system. Empty if the value is no text.
[[nodiscard]] std::string recorded_name(Value path);

/// The score that those callbacks have for the file of this name.
[[nodiscard]] std::optional<Metric> lightning_metric(Value root, const std::string& file_name);

/// The METRIC of mmengine's best_METRIC_epoch_N.pth. Empty for any other name.
[[nodiscard]] std::string metric_in_best_name(const std::string& file_name);

}  // namespace ckpt
