// `strip-prefix`, `add-prefix` and `rename`, which change keys and nothing else.
#pragma once

#include <optional>
#include <variant>

#include "ckpt/optimizer.hpp"
#include "ckpt/rename.hpp"

#include "commands/output.hpp"

namespace ckpt::commands {

/// Works out the prefix changes that give the keys of another checkpoint.
struct LikeOther {
  Location other;
  RenameLikeOptions options;
};

struct RenameRequest {
  Location input;
  Opening opening;
  std::variant<StripOptions, AddPrefixOptions, RenameOptions, LikeOther> rule;
  ParameterOrder order = ParameterOrder::automatic;
  Output output;
};

struct RenameResult : Result {
  InputSummary input;
  RenameReport renamed;
  /// Only for LikeOther.
  std::optional<RenameLikeReport> like;
  Written output;

  [[nodiscard]] Json json() const override;
};

[[nodiscard]] RenameResult run(const RenameRequest& request, const Context& context = {});

[[nodiscard]] Json renamed_json(const RenameReport& report);

}  // namespace ckpt::commands
