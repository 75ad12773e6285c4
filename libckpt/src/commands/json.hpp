// The parts of the JSON results that several commands share. docs/json.md lists the fields.
#pragma once

#include <optional>
#include <span>

#include <nlohmann/json.hpp>

#include "ckpt/checkpoint.hpp"
#include "ckpt/summary.hpp"

#include "commands/command.hpp"
#include "commands/input.hpp"

namespace ckpt::commands {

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
[[nodiscard]] Json input_json(const InputSummary& input);
[[nodiscard]] Json output_json(std::string_view format, std::uint64_t tensors,
                               std::span<const FileEntry> files, bool dry_run);

}  // namespace ckpt::commands
