// What `inspect` has found, and its three forms: text, JSON and a page.
#pragma once

#include <optional>
#include <vector>

#include "ckpt/statistics.hpp"
#include "ckpt/summary.hpp"

#include "console.hpp"
#include "page/page.hpp"

namespace ckpt::cli {

struct Inspection {
  Checkpoint checkpoint;
  Summary summary;
  /// One for each of the summary's tensors, once they have been read.
  std::vector<std::optional<Statistics>> statistics;

  [[nodiscard]] std::vector<NamedTensor> tensors() const;
};

[[nodiscard]] double zero_share(const Statistics& numbers);

/// `all` shortens no list.
[[nodiscard]] Facts facts_of(const Inspection& inspection, bool all);
void print_facts(const Inspection& inspection, bool all, Console& console);
void print_tree(const Inspection& inspection, bool fold, Console& console);
void print_statistics(const Inspection& inspection, Console& console);

[[nodiscard]] Json statistics_json(const Statistics& numbers);
[[nodiscard]] Json inspection_json(const Inspection& inspection);

/// Needs the statistics, and reads the tensors again for their histograms.
[[nodiscard]] Json inspection_page(const Inspection& inspection, bool all, const RunOptions& run);

}  // namespace ckpt::cli
