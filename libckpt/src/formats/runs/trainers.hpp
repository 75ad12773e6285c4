// How each trainer names the checkpoints in its output folder, and where it keeps its records.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "formats/folder.hpp"
#include "tree/run.hpp"

namespace ckpt {

/// What a checkpoint's name says about it.
struct RunName {
  enum class Kind : std::uint8_t { numbered, last, best };

  Kind kind = Kind::numbered;
  std::optional<std::int64_t> number;
  bool counts_steps = false;
};

struct RunTrainer {
  std::string_view name;
  /// Nullopt for a name that is not one of this trainer's checkpoints.
  std::optional<RunName> (*read_name)(const std::string& name) = nullptr;
  /// Only where the names are not enough to show that a checkpoint belongs to a run.
  bool (*has_written)(const Checkpoint& checkpoint, const std::string& name) = nullptr;
  /// Adds the metrics and the best checkpoint, where the files do not each have their own. `newest` is the
  /// last whole checkpoint.
  void (*add_records)(const Folder& folder, Value newest, Run& run) = nullptr;
  /// The highest number that the trainer's record of its last checkpoint allows for. It may have been killed
  /// just before it renewed that record.
  std::optional<std::int64_t> (*highest_number)(const Folder& folder, const Run& run) = nullptr;
  /// Whether its checkpoints are folders that record their step only in their names.
  bool numbers_folders = false;
  /// Why the trainer had not finished a step's folder, although its weights may open. Empty if it had.
  std::string (*why_unfinished)(const Folder& run, const std::string& name, std::int64_t number) = nullptr;
  /// The step that the trainer would resume from. Where it has recorded one, the run's other steps are listed
  /// without being opened.
  std::optional<std::int64_t> (*tracked_step)(const Folder& run) = nullptr;
};

/// The folder with the model, in the folder of one step. verl keeps it in `actor`.
[[nodiscard]] DirectoryPtr model_folder_in(const Folder& step);

/// The trainer that would have given the most of the folder's names. Null if none would have given any.
[[nodiscard]] const RunTrainer* trainer_for(const Folder& folder);

}  // namespace ckpt
