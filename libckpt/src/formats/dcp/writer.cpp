#include "formats/torch/writer.hpp"

#include "ckpt/sharding.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "codecs/zip_format.hpp"
#include "codecs/zip_writer.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/dcp/flatten.hpp"

namespace ckpt {
namespace {

/// What one item of a data file holds: rows of a tensor, or any other value, which is planned already.
struct DcpItem {
  std::shared_ptr<const NamedTensor> tensor;
  Rows rows;
  std::shared_ptr<const FilePlan> other;

  [[nodiscard]] FilePlan plan() const {
    if (other) return *other;
    Tree tree;
    return plan_torch_zip(tree.tensor(rows_of(tensor->tensor, rows)), true, tensor->name);
  }
};

/// Lays one rank's items end to end, in as many files as the size limit asks for.
class RankFileSeries {
 public:
  RankFileSeries(std::int64_t rank, std::uint64_t max_file_size)
      : rank_(rank), max_file_size_(max_file_size) {}

  dcp::ItemPlace add(DcpItem item, std::uint64_t size) {
    if (used_ > 0 && used_ + size > max_file_size_) finish_file();
    items_.push_back(std::move(item));
    const std::uint64_t offset = divide_up<std::uint64_t>(used_, zip::kAlignment) * zip::kAlignment;
    used_ = offset + size;
    return {file_name(), offset, size};
  }

  std::vector<PlannedFile> finish() {
    finish_file();
    return std::move(files_);
  }

 private:
  [[nodiscard]] std::string file_name() const { return fmt::format("__{}_{}.distcp", rank_, files_.size()); }

  void finish_file() {
    auto for_each_part = [items = std::exchange(items_, {})](const PlanParts::Visit& visit) {
      constexpr std::size_t kItemsOfPart = 256;
      FilePlan part;
      for (std::size_t index = 0; index < items.size(); ++index) {
        part.pad_to(zip::kAlignment);
        if (index > 0 && index % kItemsOfPart == 0) visit(std::exchange(part, {}));
        part.append(items[index].plan());
      }
      visit(part);
    };
    files_.push_back({file_name(), PlanParts(std::exchange(used_, 0), std::move(for_each_part)), rank_});
  }

  std::int64_t rank_;
  std::uint64_t max_file_size_;
  std::vector<PlannedFile> files_;
  std::vector<DcpItem> items_;
  std::uint64_t used_ = 0;
};

bool is_plain_tensor(Value value) {
  return value.is(Kind::tensor) && value.tensor().has_data() && value.tensor_object().quantizer.is_none();
}

void add_planned(dcp::Entry& entry, Value value, RankFileSeries& rank) {
  const auto plan = std::make_shared<const FilePlan>(plan_torch_zip(value, true, entry.name));
  entry.chunks.push_back({Shape(entry.shape.size()), entry.shape, rank.add({.other = plan}, plan->size())});
}

void add_chunks(dcp::Entry& entry, const Tensor& tensor, std::vector<RankFileSeries>& ranks) {
  entry.dtype = tensor.dtype();
  entry.shape = tensor.shape();
  if (entry.shape.empty() || tensor.numel() == 0) {
    Tree tree;
    add_planned(entry, tree.tensor(tensor), ranks.front());
    return;
  }
  const auto named = std::make_shared<const NamedTensor>(NamedTensor{entry.name, tensor});
  Shape origin(entry.shape.size());
  Shape shape = entry.shape;
  std::optional<std::uint64_t> size;  // chunks of one shape take the same number of bytes
  for (std::int64_t rank = 0; RankFileSeries& series : ranks) {
    const DcpItem item{named, shard_rows(entry.shape.front(), rank++, std::ssize(ranks))};
    if (item.rows.count == 0) break;
    if (!size || item.rows.count != shape.front()) size = item.plan().size();
    origin.front() = item.rows.first;
    shape.front() = item.rows.count;
    entry.chunks.push_back({origin, shape, series.add(item, *size)});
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
    is_plain_tensor(leaf.value) ? add_chunks(entry, leaf.value.tensor(), ranks)
                                : add_planned(entry, leaf.value, ranks.front());
  }
  FolderPlan folder{.sources = list_tensors(checkpoint.root)};
  for (RankFileSeries& rank : ranks) std::ranges::move(rank.finish(), std::back_inserter(folder.files));
  folder.add_text(".metadata", dcp::write_metadata(entries));
  return folder;
}

}  // namespace ckpt
