#include "formats/megatron/torch_dist.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/megatron/named_optimizer.hpp"
#include "formats/megatron/saved_state.hpp"
#include "formats/megatron/unstacking.hpp"
#include "pytorch/names.hpp"
#include "tree/provenance.hpp"

namespace ckpt::megatron {
namespace {

constexpr const char* kCommonFile = "common.pt";

std::string description_of(const Folder& folder) {
  constexpr std::uint64_t kLongest = 4096;
  if (!folder.has_file("metadata.json")) return {};
  const SourcePtr file = folder.directory->file("metadata.json");
  return file->read(0, std::min(file->size(), kLongest));
}

/// What is not sharded is in common.pt, or from Megatron-Core 0.19 on in an item of its own.
Value common_state(const Folder& folder, Value stored, Checkpoint& out) {
  if (const Value item = stored.get("common_state/shard_0_1"); !item.is_none())
    return item.at(std::size_t{0});
  if (folder.has_file(kCommonFile)) return out.tree.copy(folder.read(kCommonFile).root);
  add_doubt(out, Doubt::Kind::partial,
            "the folder's common.pt, which holds the iteration, the arguments and the optimizer's parameter "
            "groups, is "
            "missing; copy the folder again");
  return {};
}

/// Mamba's layers, and all gated ones with `singleton_local_shards`, store one parameter as several tensors.
void warn_of_divided_parameters(Value model, Checkpoint& out) {
  Names names = keys_of(model);
  std::erase_if(names, [](const std::string& name) {
    return name.find(".weight.") == std::string::npos && !name.ends_with(".weight_w") &&
           !name.ends_with(".weight_v");
  });
  if (!names.empty())
    out.warn("these tensors are parts of one parameter, and keep the names that they are stored under: " +
             list_some(names));
}

}  // namespace

bool is_torch_dist(const Folder& folder) {
  return (folder.has_file(kCommonFile) && is_dcp_folder(folder)) ||
         description_of(folder).find("\"sharded_backend\"") != std::string::npos;
}

std::vector<std::string> torch_dist_members(const Folder& folder) {
  Names names = dcp_members(folder);
  for (const char* name : {kCommonFile, "metadata.json"}) {
    if (folder.has_file(name)) names.emplace_back(name);
  }
  return names;
}

void read_torch_dist(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  if (!is_dcp_folder(folder)) {
    if (description_of(folder).find("\"zarr\"") != std::string::npos)
      unsupported(
          "the folder is in Megatron's zarr format; load it with Megatron, and save it as torch_dist");
    corrupt("the folder has Megatron's metadata.json, but no .metadata and no .distcp files");
  }
  if (folder.has_file(kCommonFile)) folder.announce(Names{kCommonFile});
  read_dcp_folder(folder, options, out);
  const Value stored = out.root;
  const Value common = common_state(folder, stored, out);
  const SavedArguments arguments(common.get("args"));
  out.origin.format = Format::megatron;
  out.origin.layout = arguments.has("tensor_model_parallel_size")
                          ? ParallelSizes(arguments).describe("torch_dist")
                          : "Megatron torch_dist";

  const Value model = unstacked_model(stored, arguments, out.tree);
  warn_of_divided_parameters(model, out);
  if (arguments.is_on("num_experts") && arguments.is_on("moe_grouped_gemm") && !has_local_modules(arguments))
    out.note("the experts have the names that Megatron gives them without moe_grouped_gemm");
  set_root(model, options.skip_optimizer ? Value() : named_optimizer(stored, common, model, out.tree), common,
           out);
}

void read_plain_dcp(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  read_dcp_folder(folder, options, out);
  if (!out.root.get("common_state/shard_0_1").is_none())
    add_doubt(out, Doubt::Kind::partial,
              "Megatron saved the folder, but its metadata.json is missing, so the layers would stay "
              "stacked; copy the folder again");
}

}  // namespace ckpt::megatron
