#include "formats/lone_file.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/json.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/hub.hpp"
#include "formats/megatron/saved_state.hpp"
#include "formats/ranks/ranks.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

std::string why_megatron_rank(Value root) {
  if (!root.get(megatron::kConsolidatedKey).is_none()) return {};
  if (root.get("model").is_none() && root.get("model0").is_none()) return {};
  if (root.get("checkpoint_version").is_none() && root.get("iteration").is_none()) return {};
  for (const char* setting :
       {"tensor_model_parallel_size", "pipeline_model_parallel_size", "expert_model_parallel_size",
        "expert_tensor_parallel_size", "model_parallel_size"}) {
    if (const Value size = root.get("args").get(setting); size.is(Kind::integer) && size.as_integer() > 1)
      return fmt::format("the file holds one rank's part of a Megatron model ({} is {})", setting,
                         size.as_integer());
  }
  return {};
}

/// The size of a weight along `dim`; nullopt if there is no such tensor.
std::optional<std::int64_t> size_along(Value weights, std::string_view key, std::size_t dim) {
  const Value entry = weights.get(key);
  if (!entry.is(Kind::tensor) || entry.tensor().shape().size() <= dim) return std::nullopt;
  return entry.tensor().shape()[dim];
}

/// Whether the tensors are smaller than the params.json of Meta's Llama layout says.
bool is_smaller_than_described(Value weights, const Folder& folder) {
  if (!folder.has_file("params.json")) return false;
  Tree tree;
  Value described;
  const SourcePtr file = folder.directory->file("params.json");
  std::ignore = damage_in([&] { described = parse_json(file->read_all(), tree); });
  const auto number = [&](std::string_view key) {
    return described.get(key).is(Kind::integer) ? static_cast<double>(described.at(key).as_integer()) : 0;
  };
  const auto is_short = [&](std::string_view key, double rows) {
    const std::optional<std::int64_t> found = size_along(weights, key, 0);
    return found && static_cast<double>(*found) < rows;
  };
  const double query_rows = number("head_dim") > 0 ? number("head_dim") * number("n_heads") : number("dim");
  return is_short("layers.0.attention.wq.weight", query_rows) ||
         is_short("output.weight", number("vocab_size"));
}

std::string why_llama_rank(const Checkpoint& file, const Folder* beside) {
  const auto width = size_along(file.root, "tok_embeddings.weight", 1);
  if (!width) return {};
  const auto rank_of = [](const std::string& name) { return match_numbers(name, "consolidated.#.pth"); };
  const auto is_later_rank = [&](const std::string& name) {
    return rank_of(name) && rank_of(name)->front() > 0;
  };
  const bool is_split = width < size_along(file.root, "norm.weight", 0) ||
                        (beside != nullptr && rank_of(file_name_of(file)) &&
                         (std::ranges::any_of(beside->listing.files, is_later_rank) ||
                          is_smaller_than_described(file.root, *beside)));
  return is_split ? "the file holds one tensor-parallel rank's part of a model in Meta's Llama layout" : "";
}

/// Between steps, ZeRO stage 3 leaves an empty tensor in the place of each parameter.
std::string why_placeholders(Value root) {
  for (const Part& part : find_parts(root, Role::weights)) {
    std::size_t weights = 0;
    std::size_t empty = 0;
    for (const auto& [key, value] : part.value.dict()) {
      if (!value.is(Kind::tensor) || !key.text().ends_with(".weight")) continue;
      ++weights;
      empty += value.tensor().shape() == Shape{0} ? 1U : 0U;
    }
    if (2 * empty > weights)
      return fmt::format(
          "{} of the model's {} are empty, as when a ZeRO stage 3 model is saved without being gathered",
          empty, counted(weights, "weight"));
  }
  return {};
}

/// DCP writes this entry even where one process saves whole tensors, but then names its files as the Hub
/// does.
bool holds_dcp_pieces(Checkpoint& file) {
  const auto info = file.metadata.find(kShardingInfo);
  if (info == file.metadata.end()) return false;
  bool is_offset = false;
  Tree tree;
  walk(parse_json(info->second, tree), [&](const Visit& at) {
    is_offset = is_offset || (at.value.is(Kind::integer) && at.value.as_integer() != 0);
    return true;
  });
  if (is_offset || !file_name_of(file).starts_with("model")) return true;
  file.metadata.erase(info);
  return false;
}

std::string why_one_shard(Checkpoint& file, const Surroundings& around, const OpenOptions& options) {
  const Folder* beside = around.folder ? &*around.folder : nullptr;
  if (holds_dcp_pieces(file) || holds_one_ranks_parts(file.root) || is_deepspeed_shard(file, beside))
    return "the file is one rank's shard; open its folder instead";
  for (const std::string& why : {why_megatron_rank(file.root), why_llama_rank(file, beside)}) {
    if (!why.empty()) return why + "; open the folder that holds all ranks instead";
  }
  if (const std::string why = why_placeholders(file.root); !why.empty())
    return why + "; save the whole model from the framework that wrote it";
  if (const std::string why = why_hub_shard(file, beside); !why.empty())
    return why + "; open its folder instead";
  if (const std::string why = why_one_of_rank_files(file, around, options); !why.empty())
    return why + "; open its folder instead";
  return {};
}

}  // namespace

std::string why_model_is_split(const Checkpoint& file, const Folder* beside) {
  for (std::string why : {why_megatron_rank(file.root), why_llama_rank(file, beside)}) {
    if (!why.empty()) return why;
  }
  return why_placeholders(file.root);
}

void doubt_if_one_shard(Checkpoint& file, const Surroundings& around, const OpenOptions& options) {
  std::string why = in_file(file.origin.name, [&] { return why_one_shard(file, around, options); });
  if (!why.empty()) add_doubt(file, Doubt::Kind::partial, std::move(why));
}

}  // namespace ckpt
