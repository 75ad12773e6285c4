#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "exec/executor.hpp"
#include "tensor/source.hpp"

namespace ckpt {

/// A storage, and the name of a tensor that lies in it.
struct StorageUse {
  const Storage* storage;
  std::string_view tensor;
};

/// The storages behind the tensors that have a stored CRC, once each, in the order of first use.
[[nodiscard]] std::vector<StorageUse> checksummed_storages(std::span<const NamedTensor> tensors);

/// Checks each stored CRC, reading what was not read yet. Throws for the first that is wrong, naming a
/// tensor.
void verify_checksums(Executor& executor, std::span<const StorageUse> uses);
void verify_checksums(Executor& executor, std::span<const NamedTensor> tensors);

}  // namespace ckpt
