#include <algorithm>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "codecs/json.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/lone_file.hpp"
#include "formats/torch/rebuild.hpp"
#include "pytorch/names.hpp"
#include "tensor/pieces.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kShardFile = "shard-#-model-#-of-#.safetensors";

struct Sharded {
  std::string name;
  std::vector<Piece> pieces;
  Names files;
};

/// The whole shape is not stored: it is as far as the pieces reach. An empty piece counts too, since its
/// offset is the tensor's end.
Shape reach_of(const std::vector<Piece>& pieces) {
  Shape shape(pieces.front().source.shape().size());
  for (const Piece& piece : pieces) {
    const Shape& size = piece.source.shape();
    for (std::size_t dim = 0; dim < std::min({shape.size(), size.size(), piece.origin.size()}); ++dim) {
      shape[dim] = std::max(shape[dim], checked_add(piece.origin[dim], size[dim]));
    }
  }
  return shape;
}

/// Tensors are cut into equal pieces but for the last ones. So a short last piece shows a tensor's end, and
/// its pieces would have been smaller if there had been one more rank.
bool rules_out_another_rank(const Sharded& tensor, std::int64_t ranks) {
  if (std::ssize(tensor.pieces) != ranks) return false;
  const Shape whole = reach_of(tensor.pieces);
  const Shape& first = tensor.pieces.front().source.shape();
  for (std::size_t dim = 0; dim < whole.size(); ++dim) {
    const bool is_cut_into_ranks = divide_up(whole[dim], ranks) == first[dim] && whole[dim] % ranks != 0;
    if (is_cut_into_ranks && divide_up(whole[dim], ranks + 1) < first[dim] &&
        tensor.pieces.back().source.shape()[dim] < first[dim])
      return true;
  }
  return false;
}

std::vector<Sharded> collect_pieces(const Folder& folder, const Names& files) {
  std::vector<Sharded> tensors;
  std::map<std::string, std::size_t> positions;
  folder.announce(files);
  for (const std::string& file : files) {
    Checkpoint shard = folder.read(file);
    in_file(shard.origin.name, [&] {
      if (!shard.metadata.contains(kShardingInfo))
        corrupt("the file has no {} metadata to say where its shards belong in the full tensors",
                kShardingInfo);
      const Value placement = parse_json(shard.metadata[kShardingInfo], shard.tree);
      for (const auto& [key, piece] : shard.root.dict()) {
        const std::size_t position = positions.try_emplace(key.text(), tensors.size()).first->second;
        if (position == tensors.size()) tensors.push_back({key.text()});
        tensors[position].pieces.push_back(
            {piece.tensor(), shape_from(placement.at(key.text()).at("saved_offsets"))});
        tensors[position].files.push_back(shard.origin.name);
      }
    });
  }
  return tensors;
}

}  // namespace

bool is_dcp_hugging_face_folder(const Folder& folder) {
  return std::ranges::any_of(folder.listing.files, [](const std::string& name) {
    return match_numbers(name, kShardFile).has_value();
  });
}

void read_dcp_hugging_face_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  Names files;
  std::int64_t ranks = 0;
  std::int64_t parts = 0;
  for (const std::string& name : folder.listing.files) {
    const auto numbers = match_numbers(name, kShardFile);
    if (!numbers) continue;
    if (parts != 0 && parts != numbers->back())
      fail_mixed(name, fmt::format("this file is named as one of {} parts, but other files as one of {}",
                                   numbers->back(), parts));
    files.push_back(name);
    ranks = std::max(ranks, numbers->front());
    parts = numbers->back();
  }
  // Without stored shapes a missing file would only make tensors smaller, so every rank must have every part.
  for (std::int64_t index = 0; index < ranks * parts; ++index) {
    const std::string name = fmt::format("shard-{:05}-model-{:05}-of-{:05}.safetensors", (index / parts) + 1,
                                         (index % parts) + 1, parts);
    if (!folder.has_file(name)) corrupt("shard {} is missing", name);
  }
  out.root = out.tree.dict();
  const std::vector<Sharded> tensors = collect_pieces(folder, files);
  for (const Sharded& tensor : tensors) {
    out.tree.set(out.root, tensor.name, out.tree.tensor(in_tensor(tensor.name, [&] {
      return assemble(tensor.pieces.front().source.dtype(), reach_of(tensor.pieces), tensor.pieces,
                      [&](std::size_t index) { return tensor.files[index]; });
    })));
  }
  if (std::ranges::none_of(tensors, [&](const Sharded& one) { return rules_out_another_rank(one, ranks); }))
    doubt_last_rank(out, options, ranks, "they do not record the tensors' full shapes either");
  out.origin.world_size = ranks;
  out.origin.format = Format::dcp;
  out.origin.layout = "DCP (Hugging Face shards)";
  out.provenance->keeps_model_order = false;
}

}  // namespace ckpt
