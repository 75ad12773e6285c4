// The formats that the library reads and writes. docs/formats.md and docs/layouts.md describe them.
#pragma once

#include <cstdint>
#include <string_view>

namespace ckpt {

/// The format that a checkpoint was read from.
enum class Format : std::uint8_t {
  memory,        ///< A program built it, and it was not read from anywhere.
  torch_zip,     ///< torch.save since PyTorch 1.6.
  torch_legacy,  ///< torch.save before PyTorch 1.6.
  torch_tar,     ///< torch.save until 2017.
  torchscript,   ///< The weights of a TorchScript archive.
  torch_export,  ///< The weights of a .pt2 archive, which torch.export.save writes.
  safetensors,
  hub,         ///< A Hugging Face model folder, with or without an index of shards.
  dcp,         ///< A torch.distributed.checkpoint folder.
  deepspeed,   ///< A DeepSpeed folder of any ZeRO stage, or a universal checkpoint.
  rank_files,  ///< A folder in which each rank called torch.save by itself.
  megatron,    ///< One iteration of a Megatron run, as torch_dist or as mp_rank folders.
  meta_llama,  ///< The consolidated.NN.pth files of Meta's Llama code.
};

/// What save() writes.
enum class OutputFormat : std::uint8_t {
  torch,        ///< A torch.save file of the whole checkpoint.
  safetensors,  ///< One file of the model's weights.
  hub,          ///< A folder of safetensors shards of the model's weights, with their index.
};

/// What reshard() writes.
enum class ShardLayout : std::uint8_t {
  dcp,        ///< A torch.distributed.checkpoint folder, which loads at any world size.
  deepspeed,  ///< A universal checkpoint, which ZeRO stages 1 to 3 load at any world size.
  zero,       ///< The model, and an optimizer file for each rank of ZeroRedundancyOptimizer.
};

// Stable names for scripts, such as "torch-zip".
[[nodiscard]] std::string_view format_name(Format format);
[[nodiscard]] std::string_view output_format_name(OutputFormat format);
[[nodiscard]] std::string_view shard_layout_name(ShardLayout layout);

}  // namespace ckpt
