#include <algorithm>
#include <set>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/json.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/lone_file.hpp"
#include "formats/torch/rebuild.hpp"
#include "io/locations.hpp"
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

/// A rank writes only the parts of which it has a tensor, so a file may be absent from a whole checkpoint.
/// But no shapes are stored, and a lost file would only make the tensors fewer or smaller.
void judge_absent_files(const Folder& folder, std::int64_t ranks, std::int64_t parts,
                        const std::vector<Sharded>& tensors, Checkpoint& out) {
  constexpr std::int64_t kMostFiles = 10'000'000;
  if (ranks * parts > kMostFiles)
    corrupt("the files are named for {} ranks and {} parts, of which most are missing", ranks, parts);
  // Where tensors are cut into pieces, ranks work on the same layers.
  std::set<std::int64_t> ranks_with_pieces;
  std::set<std::int64_t> parts_with_pieces;
  for (const Sharded& tensor : tensors) {
    if (tensor.pieces.size() == 1) continue;
    for (const std::string& file : tensor.files) {
      const std::vector<std::int64_t> numbers =
          match_numbers(base_name(file), kShardFile).value_or(std::vector<std::int64_t>(2));
      ranks_with_pieces.insert(numbers[0]);
      parts_with_pieces.insert(numbers[1]);
    }
  }
  const auto name_of = [parts](std::int64_t rank, std::int64_t part) {
    return fmt::format("shard-{:05}-model-{:05}-of-{:05}.safetensors", rank, part, parts);
  };
  Names unwritten;
  Names suspicious;
  for (std::int64_t part = 1; part <= parts; ++part) {
    std::int64_t writers = 0;
    for (std::int64_t rank = 1; rank <= ranks; ++rank) {
      const std::string name = name_of(rank, part);
      if (folder.has_file(name)) {
        ++writers;
        continue;
      }
      if (std::ranges::binary_search(folder.absent, name)) corrupt("shard {} is missing", name);
      (ranks_with_pieces.contains(rank) || parts_with_pieces.contains(part) ? suspicious : unwritten)
          .push_back(name);
    }
    if (writers == 0)
      corrupt("part {} of {} is missing: there is no {}, nor such a file of another rank", part, parts,
              name_of(1, part));
  }
  if (!suspicious.empty())
    add_doubt(
        out, Doubt::Kind::partial,
        fmt::format("shard {} is missing, unless the run had pipeline stages and no rank had to write it",
                    list_some(suspicious)));
  if (!unwritten.empty())
    out.warn(
        fmt::format("the folder has no {}. A rank writes no file for a part of which it has no tensor, so "
                    "this is normal, but the other files cannot show that none was lost",
                    list_some(unwritten)));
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

  out.root = out.tree.dict();
  const std::vector<Sharded> tensors = collect_pieces(folder, files);
  judge_absent_files(folder, ranks, parts, tensors, out);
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
