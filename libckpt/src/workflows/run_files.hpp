#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/checkpoint.hpp"

#include "workflows/companions.hpp"

namespace ckpt {

/// The folders around a checkpoint in which its trainer may have left a config, a tokenizer or an adapter's
/// config.
class RunFiles {
 public:
  explicit RunFiles(const Checkpoint& checkpoint);

  /// Those that were saved with this very checkpoint.
  [[nodiscard]] const std::vector<Folder>& own() const { return own_; }
  /// The run's root, or the folder of a single file. What lies there may belong to something else.
  [[nodiscard]] const std::vector<Folder>& nearby() const { return nearby_; }

  /// The output folder of the run, if the input is one.
  [[nodiscard]] const Folder* root() const { return has_root_ ? &nearby_.front() : nullptr; }

  /// The first file of that name, or null.
  [[nodiscard]] SourcePtr find(const std::string& name) const;

  /// What the transformers Trainer wrote with save_pretrained beside DeepSpeed's shards, if that is whole.
  [[nodiscard]] std::optional<Checkpoint> pretrained_copy(const OpenOptions& options) const;

 private:
  static void add(std::vector<Folder>& folders, const DirectoryPtr& directory);

  std::vector<Folder> own_;
  std::vector<Folder> nearby_;
  bool is_sharded_ = false;
  bool has_root_ = false;
};

}  // namespace ckpt
