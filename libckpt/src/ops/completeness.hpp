// Proves that from_pretrained will find every layer, and nothing else.
#pragma once

#include "ops/hub_model.hpp"

namespace ckpt {

enum class Reference : std::uint8_t { none, base_model, family_table };

struct Completeness {
  Reference checked_against = Reference::none;
  /// The weights that the run left out.
  Names from_base;
};

/// Compares the names and the shapes with those of the base model's weights, if it has any, and with the
/// family's table. Takes what is missing from the base, and lets the config follow a changed vocabulary.
/// `has_own_config` says that the run saved its config, so that its heads may differ from the base's. Throws
/// for anything else that does not fit.
Completeness complete_model(HubModel& model, const HubModel* base, bool has_own_config);

}  // namespace ckpt
