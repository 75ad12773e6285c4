// What `diff` has found, in its three forms: text, JSON and a page.
#pragma once

#include <string>

#include "ckpt/diff.hpp"

#include "console.hpp"

namespace ckpt::cli {

/// "different: 3 of 6 compared tensors changed".
[[nodiscard]] std::string verdict_text(const DiffReport& report);
/// For a difference that is not of a tensor's elements, such as "dtype float32 -> float16".
[[nodiscard]] std::string difference_text(const Difference& difference);
/// `all` shortens no list.
void print_differences(const DiffReport& report, bool all, Console& console);

[[nodiscard]] Json change_json(const TensorChange& change);
[[nodiscard]] Json modules_json(const DiffReport& report);
[[nodiscard]] Json differences_json(const DiffReport& report);

/// Reads the tensors again for their histograms.
[[nodiscard]] Json differences_page(const Checkpoint& first, const Checkpoint& second,
                                    const DiffReport& report, const RunOptions& run);

}  // namespace ckpt::cli
