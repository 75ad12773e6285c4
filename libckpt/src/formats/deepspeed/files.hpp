#pragma once

// Which tag to open, and what each of its files is.

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "formats/folder.hpp"

namespace ckpt::deepspeed {

/// The files of one tag. The outer keys are model-parallel ranks, which for us are pipeline stages.
struct Files {
  explicit Files(const Folder& tag);

  [[nodiscard]] std::vector<std::string> names() const;

  std::map<std::int64_t, RankFiles> models;  ///< Only stage 3 has one for each data-parallel rank.
  std::map<std::int64_t, RankFiles> optimizers;
  std::map<std::pair<std::int64_t, std::int64_t>, std::string> experts;  ///< By layer and number.
  std::map<std::int64_t, std::string> layers;
  bool has_model_per_rank = false;
  bool has_split_layers = false;
  bool has_expert_optimizers = false;
};

[[nodiscard]] std::string model_file_name(std::int64_t stage);
[[nodiscard]] std::string rank_file_name(std::int64_t stage, std::int64_t rank, std::string_view kind);

/// The folder itself if it is a tag; else the tag that was asked for, that `latest` names, or the only one.
[[nodiscard]] Folder choose_tag(const Folder& folder, const OpenOptions& options, Checkpoint& out);

/// Whether a key of the model file describes the shards, and so means nothing once they are merged.
[[nodiscard]] bool is_layout_key(std::string_view key);

}  // namespace ckpt::deepspeed
