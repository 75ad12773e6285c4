// The trainers that save each step as a numbered folder.
#pragma once

#include "formats/runs/trainers.hpp"

namespace ckpt {

constexpr const char* kTrainerState = "trainer_state.json";

[[nodiscard]] std::optional<RunName> numbered_step(const std::string& name, std::string_view pattern);

/// The transformers Trainer writes its state last.
[[nodiscard]] std::string why_trainer_step_is_unfinished(const Folder& run, const std::string& name,
                                                         std::int64_t number);
void add_trainer_records(const Folder& folder, Value newest, Run& run);

/// verl and Megatron write the number of a finished step into a tracker file. Megatron's `release` is step 0.
[[nodiscard]] std::optional<std::int64_t> step_in_tracker(const Folder& run);
[[nodiscard]] std::string why_step_is_untracked(const Folder& run, const std::string& name,
                                                std::int64_t number);

}  // namespace ckpt
