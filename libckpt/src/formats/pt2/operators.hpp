// The operators that a graph may call. They compute tensors from tensors, and touch no file, socket or
// raw memory.
#pragma once

#include <optional>
#include <string_view>

#include "formats/pt2/program.hpp"

namespace ckpt::pt2 {

/// A node that calls a target such as "torch.ops.aten.add_.Tensor", or nullopt if that is not allowed.
[[nodiscard]] std::optional<Node> allowed_call(std::string_view target);

/// An operator's name without the underscore of its in-place form.
[[nodiscard]] std::string_view without_in_place(std::string_view name);

/// Whether no argument of the operator can have been computed from the batch size.
[[nodiscard]] bool takes_no_batch_size(const Node& node);

/// Whether the operator draws random numbers in eval mode too.
[[nodiscard]] bool always_draws_random_numbers(const Node& node);

}  // namespace ckpt::pt2
