#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

#include "ops/key_pairing.hpp"

namespace ckpt {

/// The state dicts of a model before and after transfer().
struct ModelChange {
  Value trained;
  Value fresh;
  const KeyPairing& pairing;
  /// The keys of the new model's buffers, or null if its file does not tell them from parameters.
  const std::vector<std::string>* fresh_buffers = nullptr;
};

/// Gives the optimizer's groups the new model's parameters. Only those whose weights stay keep their state.
void transfer_optimizers(Checkpoint& checkpoint, const ModelChange& change,
                         const std::optional<ParameterGroups>& given);

}  // namespace ckpt
