#pragma once

// The calls by which torch.save describes a tensor, as they are written.

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "codecs/pickler.hpp"
#include "tensor/source.hpp"

namespace ckpt {

/// The persistent id of a storage of `count` elements, or of bytes if `dtype` is nullopt.
void write_storage_id(Pickler& out, std::optional<DType> dtype, std::string_view key, std::string_view device,
                      std::int64_t count);

/// The call that rebuilds a tensor which lies at `view` in the storage that `write_storage` writes. Meta
/// tensors use neither.
void write_rebuild_call(Pickler& out, const TensorObject& tensor, const std::function<void()>& write_storage,
                        const View& view);

}  // namespace ckpt
