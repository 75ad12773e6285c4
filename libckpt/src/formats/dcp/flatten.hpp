#pragma once

#include "ckpt/checkpoint.hpp"

#include "formats/dcp/metadata.hpp"

namespace ckpt::dcp {

/// What DCP stores under one flat name.
struct Leaf {
  std::string name;
  std::vector<PathStep> path;
  Value value;
};

/// The leaves of the checkpoint's dict, under the names that dcp.load will ask for.
/// Notes the keys that become strings, and throws if two leaves would get one name.
[[nodiscard]] std::vector<Leaf> flatten(Checkpoint& checkpoint);

}  // namespace ckpt::dcp
