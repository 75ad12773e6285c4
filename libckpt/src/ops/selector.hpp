#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ckpt/prefix.hpp"
#include "ckpt/select.hpp"

namespace ckpt {

/// Which weights were taken.
struct Selected {
  std::string path;
  bool is_averaged = false;

  /// What `anywhere` removed.
  RenameReport renamed;
};

/// Applies one selection to each of a command's inputs. Among several, the EMA weights, the submodule and
/// each glob are taken from those that have them, and only one has to.
class Selector {
 public:
  explicit Selector(Selection selection, std::size_t inputs = 1);

  /// The call for the last input throws if a part of the selection has applied to none.
  Selected apply(Checkpoint& checkpoint);

 private:
  void take_weights(Checkpoint& checkpoint, Selected& selected);
  void take_entries(Checkpoint& checkpoint);

  Selection selection_;
  std::size_t inputs_left_;
  bool has_found_average_ = false;
  bool has_found_submodule_ = false;
  std::optional<std::set<std::string>> unmatched_;
};

}  // namespace ckpt
