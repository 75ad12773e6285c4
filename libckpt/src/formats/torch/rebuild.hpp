#pragma once

// The calls by which torch.save describes a tensor, as they are read.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "ckpt/value.hpp"

#include "codecs/pickle.hpp"
#include "tensor/source.hpp"

namespace ckpt {

/// A tuple or list of ints, or a torch.Size.
[[nodiscard]] Shape shape_from(Value value);
[[nodiscard]] Value shape_value(Tree& tree, const Shape& shape);
/// A global such as torch.bfloat16.
[[nodiscard]] DType dtype_from(Value value);

/// The element type of a storage class such as torch.FloatStorage. Untyped storages hold bytes.
[[nodiscard]] DType storage_dtype(Value storage_class);

/// The value that stands for `count` elements of a storage from `offset` on.
[[nodiscard]] Value storage_value(Tree& tree, Value storage_class, View elements, std::int64_t count,
                                  std::string device);

/// Hooks that turn rebuild calls into tensors. A call that is unknown or unusual stays an inert object, with
/// its storages inside, and is written back as it came.
[[nodiscard]] PickleHooks tensor_hooks(Tree& tree, std::function<Value(Value)> persistent_load);

/// Such as "FloatStorage". A dtype that has no storage class of its own is saved in untyped storages.
[[nodiscard]] std::optional<std::string_view> storage_class_name(DType dtype);

}  // namespace ckpt
