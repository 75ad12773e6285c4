#include "formats/megatron/meta_llama.hpp"

#include <algorithm>
#include <ranges>

#include "architectures/dialects.hpp"
#include "architectures/meta_model.hpp"
#include "architectures/saved_arguments.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/json.hpp"
#include "formats/megatron/joining.hpp"
#include "formats/ranks/agreement.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

RankFiles meta_rank_files(const Folder& folder) {
  RankFiles files;
  for (const std::string& name : folder.listing.files) {
    if (const auto numbers = match_numbers(name, "consolidated.#.pth")) files.emplace(numbers->front(), name);
  }
  return files;
}

Value read_params(const Folder& folder, Tree& tree) {
  if (!folder.has_file(kMetaParamsFile)) return {};
  const SourcePtr file = folder.directory->file(kMetaParamsFile);
  return in_file(file->name(), [&] { return parse_json(file->read_all(), tree); });
}

std::int64_t rows_in(const Checkpoint& file, std::string_view name) {
  const Value weight = file.root.get(name);
  return weight.is(Kind::tensor) && !weight.tensor().shape().empty() ? weight.tensor().shape().front() : 0;
}

/// The files do not record how many there were, but a piece's size shows it.
std::optional<std::int64_t> ranks_by_shapes(const Checkpoint& first, const SavedArguments& params) {
  const Heads heads = meta_heads(params);
  for (const auto& [name, whole] :
       {std::pair("layers.0.attention.wq.weight", checked_multiply(heads.queries, heads.size)),
        {"output.weight", params.size_of("vocab_size").value_or(0)}}) {
    const std::int64_t rows = rows_in(first, name);
    if (whole > 0 && rows > 0 && whole % rows == 0) return whole / rows;
  }
  return std::nullopt;
}

/// With more ranks than key heads, as in Llama 3.1 405B, neighbouring ranks hold copies of one head.
std::int64_t ranks_per_key_head(const Checkpoint& first, const SavedArguments& params, std::int64_t ranks) {
  const Heads heads = meta_heads(params);
  const bool has_one_head = heads.size > 0 && rows_in(first, "layers.0.attention.wk.weight") == heads.size;
  return has_one_head && ranks % heads.keys == 0 ? ranks / heads.keys : 1;
}

}  // namespace

bool is_meta_llama_folder(const Folder& folder) {
  return !meta_rank_files(folder).empty();
}

std::vector<std::string> meta_llama_members(const Folder& folder) {
  Names names;
  std::ranges::copy(meta_rank_files(folder) | std::views::values, std::back_inserter(names));
  return names;
}

void read_meta_llama_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  const Value described = read_params(folder, out.tree);
  const SavedArguments params(described);
  const RankFiles found = meta_rank_files(folder);
  std::vector<Checkpoint> files(found.size());
  read_each(folder, meta_llama_members(folder), options.run, [&](std::size_t rank, Checkpoint& file) {
    announce_samples(file);
    files[rank] = std::move(file);
  });

  const std::optional<std::int64_t> by_shapes = ranks_by_shapes(files.front(), params);
  const std::int64_t ranks = by_shapes.value_or(found.rbegin()->first + 1);
  std::ignore = require_all_ranks(
      found, ranks, [](std::int64_t rank) { return fmt::format("consolidated.{:02}.pth", rank); });
  out.origin = {.format = Format::meta_llama,
                .name = folder.name(),
                .layout = fmt::format("Meta's Llama layout (tensor parallel {})", ranks),
                .world_size = ranks};

  const std::int64_t sharers = ranks_per_key_head(files.front(), params, ranks);
  TensorJoiner joiner(meta_dialect().rules, options, out);
  for (std::int64_t rank = 0; const Checkpoint& file : files) {
    in_file(file.origin.name, [&] {
      for (const auto& [key, value] : file.root.dict()) {
        const std::string& name = key.text();
        const std::int64_t copies =
            name.ends_with(".wk.weight") || name.ends_with(".wv.weight") ? sharers : 1;
        if (name != "rope.freqs" && !name.ends_with(".rope.freqs"))
          joiner.add(name, {rank / copies, ranks / copies}, value);
      }
    });
    ++rank;
  }
  out.root = out.tree.dict();
  out.tree.set(out.root, "model", joiner.state_dict());
  if (!described.is_none()) out.tree.set(out.root, "args", described);
  if (!by_shapes) doubt_last_rank(out, options, ranks, "no params.json gives the sizes of the whole tensors");
}

}  // namespace ckpt
