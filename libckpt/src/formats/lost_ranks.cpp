#include "formats/lost_ranks.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "exec/executor.hpp"
#include "tensor/lost.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

/// Each stand-in takes memory, and the number of ranks may come from a damaged file.
constexpr std::int64_t kMostMissingRanks = 1024;

std::int64_t count_intact_outside_optimizers(Value root) {
  const std::vector<Part> optimizers = find_parts(root, Role::optimizer);
  return std::ranges::count_if(list_tensors(root), [&](const NamedTensor& named) {
    return !is_lost(named.tensor) &&
           std::ranges::none_of(optimizers, [&](const Part& part) { return part.holds(named.name); });
  });
}

Checkpoint stand_in_like(const Checkpoint& survivor, std::string name, const std::string& loss) {
  Checkpoint file;
  file.root = file.tree.copy(survivor.root);
  file.origin.name = std::move(name);
  walk(file.root, [&](const Visit& at) {
    if (!at.value.is(Kind::tensor) || at.value.tensor().shape().empty()) return true;
    Tensor& tensor = at.value.tensor_object().tensor;
    tensor = lost_tensor(tensor.dtype(), tensor.shape(), loss);
    return true;
  });
  return file;
}

}  // namespace

SavedRanks find_saved_ranks(const Folder& folder, const RankFiles& files, std::int64_t count,
                            const std::function<std::string(std::int64_t)>& name_of, const RunOptions& run) {
  SavedRanks ranks;
  if (!folder.is_salvaging() || files.empty() || files.rbegin()->first >= count ||
      count - std::ssize(files) > kMostMissingRanks) {
    ranks.files = require_all_ranks(files, count, name_of);
    ranks.losses.resize(ranks.files.size());
    return ranks;
  }
  for (std::int64_t rank = 0; rank < count; ++rank)
    ranks.files.push_back(files.contains(rank) ? files.at(rank) : name_of(rank));
  ranks.losses.resize(ranks.files.size());

  Folder probed = folder;
  probed.reading = Reading::probe;
  probed.announce(ranks.files);
  std::vector<std::int64_t> intact(ranks.files.size(), -1);
  Executor(run).run(ranks.files.size(), [&](std::size_t rank, Workspace& /*workspace*/) {
    const std::string& name = ranks.files[rank];
    if (!damage_in([&] { intact[rank] = count_intact_outside_optimizers(probed.read(name).root); }).empty())
      ranks.losses[rank] =
          fmt::format("{} is {}", name, folder.has_file(name) ? "too damaged to open" : "missing");
  });
  ranks.fullest = static_cast<std::size_t>(std::ranges::max_element(intact) - intact.begin());
  if (intact[ranks.fullest] < 0) corrupt("no rank's file can be read: {}", ranks.losses.front());
  return ranks;
}

void report_loss(Checkpoint& out, std::string_view name, std::string reason) {
  out.tree.set(out.root, name, out.tree.tensor(lost_value(std::move(reason))));
}

bool has_losses(const std::vector<std::string>& losses) {
  return !std::ranges::all_of(losses, &std::string::empty);
}

void read_each_rank(const Folder& folder, const SavedRanks& ranks, const RunOptions& run,
                    const std::function<void(std::size_t, Checkpoint&)>& use) {
  std::vector<std::string> names;
  std::vector<std::size_t> survivors;
  std::vector<std::size_t> lost;
  for (std::size_t rank = 0; rank < ranks.files.size(); ++rank) {
    (ranks.losses[rank].empty() ? survivors : lost).push_back(rank);
    if (ranks.losses[rank].empty()) names.push_back(ranks.files[rank]);
  }
  read_each(folder, names, run, [&](std::size_t index, Checkpoint& file) {
    if (survivors[index] == ranks.fullest) {
      for (const std::size_t rank : lost) {
        Checkpoint stand_in =
            stand_in_like(file, join_path(folder.name(), ranks.files[rank]), ranks.losses[rank]);
        use(rank, stand_in);
      }
    }
    use(survivors[index], file);
  });
}

}  // namespace ckpt
