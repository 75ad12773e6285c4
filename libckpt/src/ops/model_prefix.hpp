// Finds a model inside the module that trained it, such as a LightningModule's `self.llm`.
#pragma once

#include <optional>
#include <string>

#include "ops/hub_model.hpp"

namespace ckpt {

struct PrefixClues {
  /// What the caller chose. All keys outside it are dropped.
  std::optional<std::string> chosen;
  /// The model's names, as far as they are known.
  Names known;
  /// Whether the model is certain to be an attribute of another module.
  bool is_nested = false;
};

/// Removes the prefix from the names, and returns it. Throws if several fit equally well, or if weights lie
/// outside the one that fits.
std::string remove_model_prefix(HubModel& model, const PrefixClues& clues);

}  // namespace ckpt
