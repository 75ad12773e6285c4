// Describes a checkpoint without reading its tensors. Threads may share the tree.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

/// Tied tensors each count in `tensors`, but only once in `elements` and `bytes`.
struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;
};

struct TensorSummary {
  std::string path;
  Tensor tensor;
  std::string device;
  std::optional<std::string> tied_to;  ///< For a tied tensor, the first path at which it appears.
};

/// One parameter group of an optimizer.
struct GroupSummary {
  std::size_t parameters = 0;
  /// The hyperparameters, in saved order.
  std::vector<std::pair<std::string, Value>> settings;
};

struct OptimizerSummary {
  bool keyed_by_name = false;
  std::size_t parameters_with_state = 0;
  std::vector<std::string> state_names;  ///< The kinds of per-parameter state, such as "exp_avg".
  std::vector<GroupSummary> groups;
};

struct QuantizationSummary {
  /// Such as "FP8 with block scales". Several schemes are separated by commas.
  std::string scheme;
  /// The model's parameters, without scales and with packed codes counted one by one. It is not set if the
  /// shapes do not show that number.
  std::optional<std::uint64_t> parameters;
};

struct PartSummary {
  Part part;
  Totals totals;
  /// How many of the elements in `totals` are running statistics and their counters, and so are not learned.
  std::uint64_t batch_norm_statistics = 0;
  std::vector<std::string> wrappers;  ///< The wrappers in a state dict's keys, such as "module".
  std::optional<OptimizerSummary> optimizer;
  std::optional<QuantizationSummary> quantization;
};

struct Summary {
  Totals totals;
  std::map<DType, Totals> by_dtype;
  std::vector<TensorSummary> tensors;
  std::vector<PartSummary> parts;
};

/// Lists and counts the tensors, models and optimizers below `root`. It uses only metadata, and reads no
/// tensor. The Values in the result are valid as long as the Tree that owns `root`.
[[nodiscard]] Summary summarize(Value root);

}  // namespace ckpt
