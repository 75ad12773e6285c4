#include "formats/ranks/merge.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/lone_file.hpp"
#include "formats/ranks/agreement.hpp"
#include "formats/ranks/distributed.hpp"
#include "formats/ranks/fairscale.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/roles.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"
#include "tree/scalar.hpp"
#include "tree/substitute.hpp"

namespace ckpt {
namespace {

using DistributedValues = std::map<std::string, Value>;
using LocalParts = std::map<std::string, LocalPart>;

DistributedValues distributed_in(Value root) {
  DistributedValues found;
  walk(root, [&](const Visit& at) {
    if (!is_distributed(at.value)) return true;
    found.emplace(at.path, at.value);
    return false;
  });
  return found;
}

void drop_optimizers(Value root) {
  for (const Part& part : find_parts(root, Role::optimizer)) part.value.dict().assign({});
}

/// The numbers in an optimizer that is sharded tensor by tensor, such as `step` and `lr`, by path.
std::map<std::string, double> numbers_in_global_optimizers(Value root) {
  std::map<std::string, double> numbers;
  for (const Part& part : find_parts(root, Role::optimizer)) {
    if (distributed_in(part.value).empty()) continue;
    walk(part.value, [&](const Visit& at) {
      if (at.label == "step" || at.label == "lr") {
        if (const std::optional<double> number = scalar_of(at.value))
          numbers[join_path(part.path, at.path)] = *number;
      }
      return !is_tensor_like(at.value);
    });
  }
  return numbers;
}

std::string layout_text(const LocalPart& part) {
  return fmt::format("{} {} over {} ranks", dtype_name(part.dtype), shape_text(part.shape), part.ranks);
}

bool is_tied(const LocalPart& one, const LocalPart& other) {
  return one.shape == other.shape &&
         std::ranges::equal(one.pieces, other.pieces, [](const Piece& left, const Piece& right) {
           return left.origin == right.origin && left.source.is_tied_to(right.source);
         });
}

class Merger {
 public:
  Merger(Checkpoint first, const Names& losses, const OpenOptions& options, Checkpoint& out)
      : options_(options), out_(out), first_(std::move(first)), parts_(losses.size()) {
    const std::size_t ranks = losses.size();
    merged_.losses = losses;
    if (options.skip_optimizer) drop_optimizers(first_.root);
    sliced_ = !fairscale_metadata(first_.root).is_none();
    fingerprint_.emplace(first_, sliced_);
    numbers_ = numbers_in_global_optimizers(first_.root);
    distributed_ = distributed_in(first_.root);
    if (!distributed_.empty() && has_losses(losses))
      corrupt("the tensors are sharded over all ranks, and {}", std::ranges::max(losses));
    for (const Part& part : find_parts(first_.root)) {
      if (is_optimizer_state(part.value) && distributed_in(part.value).empty()) {
        optimizer_paths_.push_back(part.path);
        merged_.optimizers.push_back({.by_rank = std::vector<Value>(ranks)});
      }
    }
    merged_.files.resize(ranks);
    if (sliced_) merged_.fairscale_weights.resize(ranks);
  }

  /// Keeps only what the result needs of a file, since a thousand whole pickles would not fit in memory.
  void add(std::size_t rank, Checkpoint& file) {
    if (options_.skip_optimizer) drop_optimizers(file.root);
    const Names differing = Fingerprint(file, sliced_).require_like(*fingerprint_);
    require_same_numbers(file);
    for (const auto& [path, value] : distributed_in(file.root)) {
      parts_[rank].emplace(path, in_tensor(path, [&value] { return local_part(value); }));
    }
    if (sliced_ && merged_.losses[rank].empty()) require_fairscale_rank(file.root, rank, parts_.size());
    const std::vector<Part> parts = find_parts(file.root);

    const std::scoped_lock lock(mutex_);
    merged_.files[rank] = file.origin.name;
    differing_.insert(differing.begin(), differing.end());
    if (sliced_) merged_.fairscale_weights[rank] = out_.tree.copy(fairscale_weights(file.root));
    for (const Part& part : parts) {
      const auto known = std::ranges::find(optimizer_paths_, part.path);
      if (known == optimizer_paths_.end() || !is_optimizer_state(part.value)) continue;
      merged_.optimizers[static_cast<std::size_t>(known - optimizer_paths_.begin())].by_rank[rank] =
          out_.tree.copy(part.value);
    }
  }

  Merged finish(const Folder& folder, const Family& family) {
    merged_.name = family.pattern();
    // The padding of FairScale's slices fits one number of ranks only.
    merged_.world_size_recorded = family.named_count.has_value() || sliced_;
    require_same_tensors();
    require_enough_ranks(family);
    if (const std::string why = why_model_is_split(first_, &folder); !why.empty())
      add_doubt(out_, Doubt::Kind::partial, why + "; save the whole model from the framework that wrote it");
    merged_.root = out_.tree.copy(substitute(first_.root, whole_tensors()));
    for (std::size_t index = 0; index < optimizer_paths_.size(); ++index) {
      merged_.optimizers[index].place = value_at(merged_.root, optimizer_paths_[index]);
    }
    for (const auto& [path, tensor] : loose_tensors(merged_.root)) {
      if (!options_.skip_optimizer && is_surely_a_parameter(path, tensor.dtype(), tensor.shape()) &&
          differing_.erase(path) > 0)
        doubt_tensor_by_rank(path, out_);
    }
    warn_of_values_by_rank(Names(differing_.begin(), differing_.end()), out_);
    return std::move(merged_);
  }

 private:
  void require_same_numbers(const Checkpoint& file) const {
    for (const auto& [path, number] : numbers_in_global_optimizers(file.root)) {
      const auto known = numbers_.find(path);
      if (known == numbers_.end() || known->second == number) continue;
      fail_mixed(file.origin.name, fmt::format("\"{}\" is {} in this file, but {} has {}", path, number,
                                               first_.origin.name, known->second));
    }
  }

  void require_same_tensors() const {
    const LocalParts& first = parts_.front();
    for (std::size_t rank = 1; rank < parts_.size(); ++rank) {
      const auto refuse = [&](const std::string& path, std::string_view here, std::string_view there) {
        fail_mixed(merged_.files[rank], fmt::format("tensor \"{}\" is {} in this file, but {} in {}", path,
                                                    here, there, merged_.files.front()));
      };
      for (const auto& [path, part] : first) {
        if (!parts_[rank].contains(path)) refuse(path, "missing", "sharded");
      }
      for (const auto& [path, part] : parts_[rank]) {
        const auto known = first.find(path);
        if (known == first.end()) refuse(path, "sharded", "missing");
        const LocalPart& other = known->second;
        if (part.dtype != other.dtype || part.shape != other.shape || part.ranks != other.ranks) {
          refuse(path, layout_text(part), layout_text(other));
        }
      }
    }
  }

  void require_enough_ranks(const Family& family) {
    for (const auto& [path, part] : parts_.front()) {
      const bool is_exact =
          part.distribution == Distribution::sharded_tensor || part.ranks >= std::ssize(parts_);
      if (is_exact && part.ranks != std::ssize(parts_)) std::ignore = family.require_all(part.ranks);
      merged_.world_size_recorded = merged_.world_size_recorded || is_exact;
      merged_.distribution = part.distribution == Distribution::dtensor ? "DTensor" : "ShardedTensor";
    }
  }

  Substitutes whole_tensors() {
    Substitutes wholes;
    // Tied parameters are pickled as two tensors over the same local elements.
    std::multimap<const Storage*, std::string> by_storage;
    for (const auto& [path, value] : distributed_) {
      std::vector<const LocalPart*> parts;
      const Storage* storage = nullptr;
      for (const LocalParts& of_rank : parts_) {
        const LocalPart* part = parts.emplace_back(&of_rank.at(path));
        if (storage == nullptr && !part->pieces.empty())
          storage = view_of(part->pieces.front().source)->storage.get();
      }
      const auto [begin, end] = by_storage.equal_range(storage);
      const auto twin = std::find_if(begin, end, [&](const auto& other) {
        return std::ranges::all_of(parts_, [&](const LocalParts& of_rank) {
          return is_tied(of_rank.at(path), of_rank.at(other.second));
        });
      });
      const Tensor whole = twin != end ? wholes.at(distributed_.at(twin->second).identity()).tensor()
                                       : in_tensor(path, [&] { return join_parts(parts, merged_.files); });
      wholes.emplace(value.identity(), first_.tree.tensor(whole));
      if (storage != nullptr) by_storage.emplace(storage, path);
    }
    return wholes;
  }

  const OpenOptions& options_;
  Checkpoint& out_;
  Checkpoint first_;
  bool sliced_ = false;
  std::optional<Fingerprint> fingerprint_;
  std::map<std::string, double> numbers_;
  DistributedValues distributed_;
  Names optimizer_paths_;
  std::vector<LocalParts> parts_;  // by rank

  std::mutex mutex_;
  Merged merged_;
  std::set<std::string> differing_;
};

}  // namespace

Merged merge_family(const Folder& folder, const Family& family, std::int64_t ranks,
                    const OpenOptions& options, Checkpoint& out) {
  const SavedRanks saved = family.saved_ranks(folder, ranks, options.run);
  Checkpoint first = folder.read(saved.files[saved.fullest]);
  if (saved.fullest > 0)
    out.warn(fmt::format("{} is missing or damaged, so whatever is not sharded comes from {}",
                         saved.files.front(), saved.files[saved.fullest]));
  // Parsing every file twice costs less than waiting for each file's samples in turn.
  if (first.provenance->file->has_latency() && !folder.is_salvaging())
    read_each(folder, saved.files, options.run,
              [](std::size_t /*rank*/, const Checkpoint& file) { announce_samples(file); });
  Merger merger(std::move(first), saved.losses, options, out);
  read_each_rank(folder, saved, options.run,
                 [&](std::size_t rank, Checkpoint& file) { merger.add(rank, file); });
  return merger.finish(folder, family);
}

}  // namespace ckpt
