#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "pytorch/names.hpp"

namespace ckpt {

/// Finds a checkpoint's names among those of a live model, with or without the wrappers of either.
class NameLookup {
 public:
  NameLookup(const Names& own, const Names& saved);

  /// The position in `own` that a saved name stands for.
  [[nodiscard]] std::optional<std::size_t> find(const std::string& saved) const;

 private:
  /// By saved name.
  std::unordered_map<std::string, std::size_t> positions_;
};

}  // namespace ckpt
