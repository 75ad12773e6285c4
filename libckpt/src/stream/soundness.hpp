#pragma once

#include <functional>

#include "stream/tiles.hpp"

namespace ckpt {

/// Reads and verifies every tensor. Returns what is wrong with each, or nothing; a message names its file
/// unless that is `input_name`. `look` sees each tile that could be read, on any thread.
[[nodiscard]] std::vector<std::string> find_damage(
    std::span<const NamedTensor> tensors, const std::string& input_name, const RunOptions& run,
    const std::function<void(const Tile&, std::span<const std::byte>)>& look = {});

[[nodiscard]] bool is_covered_by_checksums(const Tensor& tensor);

}  // namespace ckpt
