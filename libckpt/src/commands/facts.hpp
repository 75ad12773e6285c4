// The summary that `inspect` shows above the tree, in a terminal and on a page alike.
#pragma once

#include <string>
#include <vector>

#include "commands/inspect.hpp"

namespace ckpt::commands {

struct Fact {
  /// An empty one continues the fact before it.
  std::string heading;
  std::string text;
  /// Whether this line stands for the rest of a list.
  bool is_ellipsis = false;
};

/// `all` shortens no list.
[[nodiscard]] std::vector<Fact> facts_of(const Inspection& inspection, bool all);

}  // namespace ckpt::commands
