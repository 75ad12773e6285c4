// A trainer's output folder, as a list of its checkpoints.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckpt/open_options.hpp"

namespace ckpt {

struct Metric {
  std::string name;
  double value = 0;
};

/// How far training had come at a checkpoint, in the trainer's own numbers.
struct Milestone {
  std::optional<std::int64_t> epoch;
  std::optional<std::int64_t> step;
  std::optional<Metric> metric;
};

struct RunEntry {
  std::string name;
  /// Links and copies that hold the same weights, such as last.pth.tar.
  std::vector<std::string> other_names;
  Milestone milestone;
  std::uint64_t size = 0;
  /// Why it does not open. Empty if it does.
  std::string damage;
};

struct Run {
  std::string trainer;
  std::string folder;
  /// Whether the trainer numbers its checkpoints by step, and not by epoch.
  bool counts_steps = false;
  /// Oldest first. Damaged ones that have no number come last.
  std::vector<RunEntry> entries;
  /// The files that the trainer recorded as its best. There is one for each metric that it watched.
  std::vector<std::string> best_names;
  /// The position of the entry that was opened.
  std::size_t chosen = 0;

  [[nodiscard]] std::optional<std::int64_t> number_of(const RunEntry& entry) const {
    return counts_steps ? entry.milestone.step : entry.milestone.epoch;
  }
  /// Null if no entry has this among its names.
  [[nodiscard]] const RunEntry* find(const std::string& name) const;
};

/// "epoch 3, step 900, top1 71.2".
[[nodiscard]] std::string milestone_text(const Milestone& milestone);

/// Sets `run.chosen`, and returns the name of the file to open.
[[nodiscard]] std::string choose_step(Run& run, const RunStep& step);

// These return whole checkpoints, oldest first, and throw unless there are as many as `count`.

/// Up to the chosen one.
[[nodiscard]] std::vector<const RunEntry*> last_entries(const Run& run, std::size_t count);
[[nodiscard]] std::vector<const RunEntry*> best_entries(const Run& run, std::size_t count);

}  // namespace ckpt
