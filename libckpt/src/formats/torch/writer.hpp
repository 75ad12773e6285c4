#pragma once

#include "ckpt/value.hpp"

#include "model/file_plan.hpp"

namespace ckpt {

/// The torch.save zip of a value. With `trim_storages`, bytes that no tensor looks at are left out.
[[nodiscard]] FilePlan plan_torch_zip(Value root, bool trim_storages);

}  // namespace ckpt
