#include "ckpt/checkpoint.hpp"

namespace ckpt {

std::string_view format_name(Format format) {
  switch (format) {
    case Format::memory: return "memory";
    case Format::torch_zip: return "torch-zip";
    case Format::torch_legacy: return "torch-legacy";
    case Format::torch_tar: return "torch-tar";
    case Format::torchscript: return "torchscript";
    case Format::safetensors: return "safetensors";
    case Format::hub: return "hub";
    case Format::dcp: return "dcp";
    case Format::deepspeed: return "deepspeed";
    case Format::rank_files: return "rank-files";
  }
  return "unknown";
}

}  // namespace ckpt
