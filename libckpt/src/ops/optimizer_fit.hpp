#pragma once

#include <string>
#include <vector>

#include "ckpt/roles.hpp"

namespace ckpt {

struct Misfit {
  bool is_certain = true;  ///< Or else the state may be meant so.
  std::string path;        ///< Of the optimizer.
  std::string text;
};

/// Where the state of a checkpoint's optimizers does not fit its parameters, or itself.
[[nodiscard]] std::vector<Misfit> check_optimizer_fit(Value root);

}  // namespace ckpt
