#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/checkpoint.hpp"
#include "ckpt/tensor.hpp"

#include "stream/file_plan.hpp"

namespace ckpt {

struct Safetensors {
  std::vector<NamedTensor> tensors;  ///< In the order of their bytes.
  std::map<std::string, std::string> metadata;
};

[[nodiscard]] bool starts_like_safetensors(std::string_view head);

/// The source must hold one safetensors file and nothing more.
[[nodiscard]] Safetensors read_safetensors(const SourcePtr& source);

/// Presents a truncated or overlong file at the size that its header gives. Reading a missing byte throws.
[[nodiscard]] SourcePtr with_announced_size(const SourcePtr& source);

void read_safetensors_file(const SourcePtr& file, Checkpoint& out);
void salvage_safetensors_file(const SourcePtr& file, Checkpoint& out);
void announce_safetensors_header(const SourcePtr& file);

[[nodiscard]] bool safetensors_can_hold(const Tensor& tensor);

/// Wide elements come first, so that all are aligned; tensors of one width keep their order. With
/// `for_reflink`, the header is padded so that the largest tensor lines up with its input.
[[nodiscard]] FilePlan plan_safetensors(Safetensors content, bool for_reflink = false);

}  // namespace ckpt
