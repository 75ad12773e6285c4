// The work_dir of mmengine's Runner. See RunTrainer for what each function does.
#pragma once

#include "formats/runs/trainers.hpp"

namespace ckpt {

[[nodiscard]] std::optional<RunName> mmengine_name(const std::string& name);
void add_mmengine_metrics(const Folder& folder, Value newest, Run& run);
[[nodiscard]] std::optional<std::int64_t> highest_mmengine_number(const Folder& folder, const Run& run);

}  // namespace ckpt
