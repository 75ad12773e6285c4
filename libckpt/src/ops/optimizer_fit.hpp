#pragma once

#include <string>
#include <vector>

#include "ckpt/roles.hpp"

namespace ckpt {

struct Misfit {
  bool is_certain = true;  ///< False if the mismatch may be intended.
  std::string path;        ///< The optimizer's path.
  std::string text;
};

/// Finds optimizer state that does not match the model's parameters, or that is inconsistent in itself.
[[nodiscard]] std::vector<Misfit> check_optimizer_fit(Value root);

}  // namespace ckpt
