#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/roles.hpp"

namespace ckpt {

/// Tied tensors count once in `elements` and `bytes`.
struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;
};

struct TensorSummary {
  std::string path;
  Tensor tensor;
  std::string device;
  std::optional<std::string> tied_to;  ///< The first path of the same elements.
};

struct GroupSummary {
  std::size_t parameters = 0;
  /// The hyperparameters, in saved order.
  std::vector<std::pair<std::string, Value>> settings;
};

struct OptimizerSummary {
  bool keyed_by_name = false;
  std::size_t parameters_with_state = 0;
  std::vector<std::string> state_names;  ///< Such as "exp_avg".
  std::vector<GroupSummary> groups;
};

struct PartSummary {
  Part part;
  Totals totals;
  std::vector<std::string> wrappers;
  std::optional<OptimizerSummary> optimizer;
};

struct Summary {
  Totals totals;
  std::map<DType, Totals> by_dtype;
  std::vector<TensorSummary> tensors;
  std::vector<PartSummary> parts;
};

/// Describes a value from its metadata; no tensor is read.
[[nodiscard]] Summary summarize(Value root);

}  // namespace ckpt
