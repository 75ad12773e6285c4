#include "formats/torch/writer.hpp"

#include "ckpt/sharding.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "codecs/zip_writer.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/dcp/flatten.hpp"

namespace ckpt {
namespace {

/// Lays one rank's items end to end, in as many files as the size limit asks for.
class RankFileSeries {
 public:
  RankFileSeries(std::int64_t rank, std::uint64_t max_file_size)
      : rank_(rank), max_file_size_(max_file_size) {
    start_file();
  }

  dcp::ItemPlace add(FilePlan item) {
    const std::uint64_t used = files.back().plan.size();
    if (used > 0 && used + item.size() > max_file_size_) start_file();
    FilePlan& plan = files.back().plan;
    plan.pad_to(kZipAlignment);
    dcp::ItemPlace location{files.back().name, plan.size(), item.size()};
    plan.append(std::move(item));
    return location;
  }

  std::vector<PlannedFile> files;

 private:
  void start_file() {
    files.push_back({.name = fmt::format("__{}_{}.distcp", rank_, files.size()), .rank = rank_});
  }

  std::int64_t rank_;
  std::uint64_t max_file_size_;
};

bool is_plain_tensor(Value value) {
  return value.is(Kind::tensor) && value.tensor().has_data() && value.tensor_object().quantizer.is_none();
}

void add_chunks(dcp::Entry& entry, const Tensor& tensor, std::vector<RankFileSeries>& ranks) {
  entry.dtype = tensor.dtype();
  entry.shape = tensor.shape();
  Shape origin(entry.shape.size());
  const auto add = [&](RankFileSeries& rank, const Tensor& chunk) {
    Tree tree;
    entry.chunks.push_back(
        {origin, chunk.shape(), rank.add(plan_torch_zip(tree.tensor(chunk), true, entry.name))});
  };
  if (entry.shape.empty() || tensor.numel() == 0) {
    add(ranks.front(), tensor);
    return;
  }
  for (std::int64_t rank = 0; RankFileSeries& series : ranks) {
    const Rows rows = shard_rows(entry.shape.front(), rank++, std::ssize(ranks));
    origin.front() = rows.first;
    if (rows.count > 0) add(series, rows_of(tensor, rows));
  }
}

}  // namespace

FolderPlan plan_dcp_folder(Checkpoint& checkpoint, std::int64_t world_size, std::uint64_t max_file_size) {
  std::vector<RankFileSeries> ranks;
  for (std::int64_t rank = 0; rank < world_size; ++rank) ranks.emplace_back(rank, max_file_size);
  std::vector<dcp::Entry> entries;
  for (dcp::Leaf& leaf : dcp::flatten(checkpoint)) {
    dcp::Entry& entry =
        entries.emplace_back(dcp::Entry{.name = std::move(leaf.name), .path = std::move(leaf.path)});
    if (is_plain_tensor(leaf.value)) {
      add_chunks(entry, leaf.value.tensor(), ranks);
    } else {
      entry.chunks.push_back({.location = ranks.front().add(plan_torch_zip(leaf.value, true, entry.name))});
    }
  }
  FolderPlan folder{.sources = list_tensors(checkpoint.root)};
  for (RankFileSeries& rank : ranks) std::ranges::move(rank.files, std::back_inserter(folder.files));
  folder.add_text(".metadata", dcp::write_metadata(entries));
  return folder;
}

}  // namespace ckpt
