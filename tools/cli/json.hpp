// The parts of --json results that several commands share. docs/json.md lists the fields.
#pragma once

#include <optional>
#include <span>

#include <nlohmann/json.hpp>

#include "ckpt/checkpoint.hpp"
#include "ckpt/summary.hpp"

#include "console.hpp"

namespace ckpt::cli {

template <typename Content>
[[nodiscard]] Json or_null(const std::optional<Content>& content) {
  return content ? Json(*content) : Json();
}

/// JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf".
[[nodiscard]] Json number_json(double number);
/// Scalars and flat sequences as themselves, and anything else as its repr.
[[nodiscard]] Json value_json(Value value);
[[nodiscard]] Json files_json(std::span<const FileEntry> files);
[[nodiscard]] Json totals_json(const Totals& totals);
/// Where a checkpoint came from, and the step that it had reached.
[[nodiscard]] Json origin_json(const Checkpoint& checkpoint);

}  // namespace ckpt::cli
