#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "ckpt/torch.hpp"

#include "pytorch/names.hpp"

namespace ckpt::torch {

/// Finds a checkpoint's names among a module's weights, with or without the wrappers of either.
class NameLookup {
 public:
  NameLookup(const std::vector<NamedTorchTensor>& weights, const Names& saved)
      : bare_(Unwrapping::of(saved)) {
    Names own;
    for (const NamedTorchTensor& named : weights) own.push_back(named.name);
    const Unwrapping own_bare = Unwrapping::of(own);
    for (std::size_t index = 0; index < own.size(); ++index) {
      exact_.emplace(own[index], index);
      unwrapped_.emplace(own_bare(own[index]), index);
    }
  }

  [[nodiscard]] std::optional<std::size_t> find(const std::string& saved) const {
    if (exact_.contains(saved)) return exact_.at(saved);
    const auto found = unwrapped_.find(bare_(saved));
    return found == unwrapped_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  Unwrapping bare_;
  std::unordered_map<std::string, std::size_t> exact_;
  std::unordered_map<std::string, std::size_t> unwrapped_;
};

}  // namespace ckpt::torch
