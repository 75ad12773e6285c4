#pragma once

// Optimizer state of a flat buffer that is partitioned among ranks, as DeepSpeed and FairScale keep it.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ckpt/value.hpp"

#include "tensor/pieces.hpp"

namespace ckpt {

/// Whether a flag is present and true.
[[nodiscard]] inline bool is_true(Value flag) {
  return flag.is(Kind::boolean) && flag.as_bool();
}

/// One value from each rank's file.
struct PerRank {
  std::vector<Value> values;
  std::span<const std::string> files;

  /// The same entry of each; throws, naming the file, if one lacks it.
  [[nodiscard]] PerRank at(std::string_view key) const;
  [[nodiscard]] PerRank at(std::size_t index) const;
  [[nodiscard]] PerRank map(const std::function<Value(Value)>& select) const;
};

[[nodiscard]] FlatParts parts_of(const PerRank& tensors);

/// Like striped(), but gives a lost tensor if any of the elements lie in lost bytes.
[[nodiscard]] Tensor striped_or_lost(const FlatParts& parts, Stripes stripes, const Shape& shape);

/// The fewest and the most elements that a rank's part may have.
using SizeBounds = std::function<std::pair<std::int64_t, std::int64_t>(std::int64_t rank)>;

/// Throws, naming the file, if a part's size is out of bounds.
void require_sizes(const PerRank& tensors, const SizeBounds& bounds);

/// The state of one flat buffer, from which each of its parameters takes a share.
class FlatState {
 public:
  /// `states` holds each rank's dict, or None on all. Throws if the ranks disagree on a scalar such as
  /// `step`. `check` gets the parts of each sharded entry.
  FlatState(const PerRank& states, const std::function<void(const PerRank&)>& check);

  /// One parameter's state, or None. If one of its tensors is lost, all are.
  [[nodiscard]] Value share(Tree& tree, Stripes stripes, const Shape& shape) const;

 private:
  struct Entry {
    Value key;
    Value scalar;

    FlatParts parts;
  };

  /// Why a parameter's state is not whole, or nothing.
  [[nodiscard]] std::string loss_in(Stripes stripes, const Shape& shape) const;

  std::vector<Entry> entries_;
  bool has_losses_ = false;
};

/// Throws unless every rank's dict has the same number under this key, or none has one. Lost numbers
/// do not count.
void require_same_entry(const PerRank& dicts, std::string_view key);

/// Throws unless every rank has the same hyperparameters in one `param_groups` entry. Those that an optimizer
/// may compute for itself matter only if its state must be rebuilt.
void require_same_settings(const PerRank& groups, bool must_rebuild = true);

}  // namespace ckpt
