#pragma once

// The formats of torch.save, from the newest to the oldest. Each reader fills `out.root` and the format.

#include <string_view>

#include "ckpt/checkpoint.hpp"

namespace ckpt {

/// Since PyTorch 1.6. Also TorchScript, torch.export and C++'s torch::save, which share the container.
void read_torch_zip(const SourcePtr& file, Checkpoint& out);

[[nodiscard]] bool starts_like_torch_legacy(std::string_view head);
void read_torch_legacy(const SourcePtr& file, Checkpoint& out);

/// These two take a damaged file, and give what is lost as tensors that throw when they are read.
void salvage_torch_zip(const SourcePtr& file, Checkpoint& out);
void salvage_torch_legacy(const SourcePtr& file, Checkpoint& out);

/// Like salvage_torch_zip(), but does not verify the tensors' CRCs.
void probe_torch_zip(const SourcePtr& file, Checkpoint& out);

/// Announces the records that are not tensor data, and the scalars, such as step counts.
void announce_torch_zip_records(const SourcePtr& file);
void announce_torch_zip_scalars(const SourcePtr& file);
void announce_torch_tar(const SourcePtr& file);

/// The format that torch.save wrote until 2017.
void read_torch_tar(const SourcePtr& file, Checkpoint& out);

}  // namespace ckpt
