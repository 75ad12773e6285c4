// Views that stand for far more elements than their file stores, such as an expanded mask or `unfold`
// windows. They open, and are written back as views. Only reading all of their elements is refused.
#pragma once

#include "ckpt/error.hpp"
#include "ckpt/tensor.hpp"

namespace ckpt {

/// The same view, which throws `refusal` if more than a few elements are read. `distinct` is what
/// distinct_elements() returns for it.
[[nodiscard]] Tensor oversized(Tensor view, const Error& refusal, std::optional<Tensor> distinct);

[[nodiscard]] bool is_oversized(const Tensor& tensor);

/// Throws at once what reading the whole tensor would throw for its size.
void require_not_oversized(const Tensor& tensor);

/// For an oversized view, a view that has each of its stored elements once. Any other tensor is returned as
/// it is, and so is one for which even that would be too much to read.
[[nodiscard]] Tensor distinct_elements(const Tensor& tensor);

/// A view without the dimensions of stride 0, and with overlapping windows merged.
[[nodiscard]] Tensor without_repeats(const Tensor& view);

}  // namespace ckpt
