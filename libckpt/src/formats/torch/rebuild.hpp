#pragma once

// The calls by which torch.save describes a tensor, in both directions.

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

/// Whether a dtype has a storage class of its own; the others are saved in untyped storages.
[[nodiscard]] bool has_storage_class(DType dtype);

/// The persistent id of a storage of `count` elements, or of bytes if `dtype` is nullopt.
[[nodiscard]] Value storage_id(Tree& tree, std::optional<DType> dtype, std::string_view key,
                               std::string_view device, std::int64_t count);

/// The call that rebuilds a tensor which lies at `view` in the storage with this id. Meta tensors use
/// neither.
[[nodiscard]] Value rebuild_call(Tree& tree, const TensorObject& tensor, Value storage, const View& view);

}  // namespace ckpt
