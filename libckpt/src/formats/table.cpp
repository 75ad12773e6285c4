#include "formats/table.hpp"

#include <algorithm>
#include <array>

#include "codecs/tar.hpp"
#include "codecs/zip_reader.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/hub.hpp"
#include "formats/megatron/meta_llama.hpp"
#include "formats/megatron/rank_folders.hpp"
#include "formats/megatron/torch_dist.hpp"
#include "formats/ranks/ranks.hpp"
#include "formats/safetensors.hpp"
#include "formats/salvage.hpp"
#include "formats/torch/readers.hpp"
#include "formats/torch/unzipped.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kWouldBecomeZip =
    "replacing it in place would turn it into a zip archive, which PyTorch before 1.6 cannot read";

// The first that recognises an input reads it. A trainer's folder often holds Hub files beside its shards.
constexpr auto kFormats =
    std::to_array<InputFormat>(
        {
            {.format = Format::safetensors,
             .name = "safetensors",
             .traits = {.has_own_metadata = true, .rewritten_as = OutputFormat::safetensors},
             .file = {.recognises = starts_like_safetensors,
                      .announce_index = announce_safetensors_header,
                      .read = read_safetensors_file,
                      .salvage = salvage_safetensors_file}},
            {.format = Format::torch_zip,
             .name = "torch-zip",
             .traits = {.is_read_by_torch_load = true, .rewritten_as = OutputFormat::torch},
             .file = {.recognises = starts_like_zip,
                      .announce_index = announce_zip_directory,
                      .announce_metadata = announce_torch_zip_records,
                      .announce_scalars = announce_torch_zip_scalars,
                      .read = read_torch_zip,
                      .salvage = salvage_torch_zip,
                      .probe = probe_torch_zip},
             .folder = {.recognises = is_unzipped_torch,
                        .read = read_unzipped_torch,
                        .members = unzipped_torch_members}},
            // These two are zip archives too, and the reader of those tells them apart.
            {.format = Format::torch_export,
             .name = "torch-export",
             .traits = {.why_not_in_place = "replacing it in place would lose the graph in it"}},
            {.format = Format::torchscript,
             .name = "torchscript",
             .traits = {.why_not_in_place = "replacing it in place would lose the TorchScript code in it"}},
            {.format = Format::torch_legacy,
             .name = "torch-legacy",
             .traits = {.is_read_by_torch_load = true, .why_not_in_place = kWouldBecomeZip},
             .file = {.recognises = starts_like_torch_legacy,
                      .read = read_torch_legacy,
                      .salvage = salvage_torch_legacy}},
            {.format = Format::torch_tar,
             .name = "torch-tar",
             .traits = {.why_not_in_place = kWouldBecomeZip},
             .file = {.recognises = starts_like_tar,
                      .announce_index = announce_torch_tar,
                      .read = read_torch_tar,
                      .salvage = read_torch_tar}},
            {.format = Format::deepspeed,
             .name = "deepspeed",
             .traits = {.takes_tag = true},
             .folder = {.recognises = is_deepspeed_folder,
                        .read = read_deepspeed_folder,
                        .members = deepspeed_members}},
            {.format = Format::megatron,
             .name = "megatron",
             .folder = {.recognises = megatron::is_torch_dist,
                        .read = megatron::read_torch_dist,
                        .members = megatron::torch_dist_members,
                        .bad_shards = bad_dcp_shards}},
            {.format = Format::megatron,
             .name = "megatron",
             .folder = {.recognises = megatron::has_rank_folders,
                        .read = megatron::read_rank_folders,
                        .members = megatron::rank_folder_members}},
            {.format = Format::dcp,
             .name = "dcp",
             .folder = {.recognises = is_dcp_folder,
                        .read = megatron::read_plain_dcp,
                        .members = dcp_members,
                        .bad_shards = bad_dcp_shards}},
            {.format = Format::hub,
             .name = "hub",
             .folder = {.recognises =
                            [](const Folder& folder) {
                              return is_hub_folder(folder) && !has_optimizer_rank_files(folder);
                            },
                        .read = read_hub_folder}},
            {.format = Format::meta_llama,
             .name = "meta-llama",
             .folder = {.recognises = is_meta_llama_folder,
                        .read = read_meta_llama_folder,
                        .members = meta_llama_members}},
            {.format = Format::rank_files,
             .name = "rank-files",
             .traits = {.takes_sharded_by = true},
             .folder = {.recognises = has_rank_files,
                        .read = read_rank_files,
                        .salvage_weights = salvage_weights_of_ranks,
                        .members = rank_file_members,
                        .is_mistaken = has_epochs_for_ranks}},
            {.format = Format::memory,
             .name = "memory",
             .traits = {.why_not_in_place =
                            "the checkpoint was not opened from a file, so there is none to replace"}},
        });

const InputFormat& entry_of(Format format) {
  return *std::ranges::find(kFormats, format, &InputFormat::format);
}

template <typename Reader, typename Input>
const Reader* first_that_recognises(Reader InputFormat::* kind, const Input& input) {
  for (const InputFormat& format : kFormats) {
    if (const Reader& reader = format.*kind; reader.recognises != nullptr && reader.recognises(input))
      return &reader;
  }
  return nullptr;
}

}  // namespace

std::string_view format_name(Format format) {
  return entry_of(format).name;
}

const FormatTraits& traits_of(Format format) {
  return entry_of(format).traits;
}

const FileReader* reader_for(std::string_view head) {
  return first_that_recognises(&InputFormat::file, head);
}

const FolderReader* reader_for(const Folder& folder) {
  return first_that_recognises(&InputFormat::folder, folder);
}

}  // namespace ckpt
