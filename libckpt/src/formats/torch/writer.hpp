#pragma once

#include "ckpt/value.hpp"

#include "stream/file_plan.hpp"

namespace ckpt {

/// The torch.save zip of a value. With `trim_storages`, bytes that no tensor uses are left out.
/// Errors call its tensors by the `label`, if there is one, and else by their paths.
[[nodiscard]] FilePlan plan_torch_zip(Value root, bool trim_storages, std::string_view label = {});

/// The same, padded so that its large tensors can share blocks with their input.
[[nodiscard]] FilePlan plan_torch_zip_for_reflink(Value root, bool trim_storages);

}  // namespace ckpt
