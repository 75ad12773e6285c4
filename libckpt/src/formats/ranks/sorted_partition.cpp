#include "formats/ranks/sorted_partition.hpp"

#include <algorithm>
#include <map>

namespace ckpt {
namespace {

/// Bounds the search to about a second. A step assigns one parameter or looks at one candidate.
constexpr std::int64_t kMostSteps = 50'000'000;
constexpr std::int64_t kStepsPerAssignment = 10;

struct AssignedSlot {
  std::size_t group = 0;
  const Slot* slot = nullptr;
  std::int64_t numel = 0;
};

/// The slots of one group and one size. The sort is stable, so they were assigned in the model's order.
struct Run {
  std::size_t group = 0;
  std::vector<const Slot*> slots;
  std::vector<Reach> reaches;
};

/// A slot with state shows its size. For one without, each size that the model has to spare is tried in turn.
class Search {
 public:
  Search(const OptimizerShards& shards, const Candidates& candidates,
         const std::function<void(Assignment)>& found)
      : candidates_(candidates),
        found_(found),
        sizes_(group_sizes(shards)),
        partitioner_(shards),
        blanks_(sizes_.size()) {
    for (const Candidate& candidate : candidates) ++spare_[candidate.numel];
    for (const Groups& groups : shards) {
      for (std::size_t group = 0; group < groups.size(); ++group) {
        for (const Slot& slot : groups[group].slots) {
          if (slot.shape) {
            --spare_[element_count(*slot.shape)];
          } else {
            ++blanks_[group];
          }
        }
      }
    }
    for (std::size_t group = 0; group < sizes_.size(); ++group)
      group_at_.insert(group_at_.end(), sizes_[group], group);
  }

  void run() {
    if (std::ranges::any_of(spare_, [](const auto& entry) { return entry.second < 0; })) return;
    for (bool forward = true; forward || !assigned_.empty();) {
      spend(kStepsPerAssignment);
      if (!forward) {
        const AssignedSlot last = take_back();
        forward = !last.slot->shape && assign_next(last.numel - 1);
      } else if (assigned_.size() < group_at_.size()) {
        forward = assign_next(INT64_MAX);
      } else {
        place_in_model();
        forward = false;
      }
    }
  }

 private:
  void spend(std::int64_t steps) {
    steps_ += steps;
    if (steps_ > kMostSteps)
      ask_for_parameters("too many parameters have no optimizer state from which to tell their size", sizes_,
                         candidates_);
  }

  /// Gives the next slot the largest possible size up to `most`. Returns false if there is none.
  bool assign_next(std::int64_t most) {
    const std::size_t group = group_at_[assigned_.size()];
    const Slot* slot = partitioner_.next(group);
    if (slot == nullptr) return false;
    if (!assigned_.empty() && assigned_.back().group == group) most = std::min(most, assigned_.back().numel);
    const std::optional<std::int64_t> numel =
        slot->shape ? element_count(*slot->shape) : spare_size(most, blanks_[group]);
    if (!numel || *numel > most) return false;
    if (!slot->shape) {
      --spare_[*numel];
      --blanks_[group];
    }
    partitioner_.assign(group, *numel);
    assigned_.push_back({group, slot, *numel});
    return true;
  }

  AssignedSlot take_back() {
    const AssignedSlot last = assigned_.back();
    assigned_.pop_back();
    partitioner_.undo();
    if (!last.slot->shape) {
      ++spare_[last.numel];
      ++blanks_[last.group];
    }
    return last;
  }

  /// The largest spare size up to `most`, if that leaves enough for the group's other slots without state.
  std::optional<std::int64_t> spare_size(std::int64_t most, std::int64_t blanks) {
    std::optional<std::int64_t> largest;
    for (auto entry = spare_.begin(); entry != spare_.end() && entry->first <= most; ++entry) {
      spend(1);
      if (entry->second > 0) largest = entry->first;
      blanks -= entry->second;
    }
    return blanks <= 0 ? largest : std::nullopt;
  }

  void place_in_model() {
    std::vector<Run> runs;
    std::vector<Chain> chains;
    for (std::size_t index = 0; index < assigned_.size(); ++index) {
      const auto& [group, slot, numel] = assigned_[index];
      if (index == 0 || assigned_[index - 1].group != group || assigned_[index - 1].numel != numel) {
        runs.push_back({.group = group});
        chains.emplace_back();
      }
      runs.back().slots.push_back(slot);
      chains.back().push_back({slot->shape, numel});
    }
    spend(std::ssize(chains) * std::ssize(candidates_));
    auto reaches = fit_chains(chains, candidates_);
    if (!reaches) return;
    for (std::size_t index = 0; index < runs.size(); ++index)
      runs[index].reaches = std::move((*reaches)[index]);

    Assignment assignment;
    for (const std::size_t size : sizes_) assignment.emplace_back(size);
    for (const Run& run : runs) {
      for (std::size_t index = 0; index < run.slots.size(); ++index)
        place(run, index, runs, assignment[run.group]);
    }
    found_(std::move(assignment));
  }

  /// A slot's position in its group is the number of the group's slots that stand before it in the model.
  void place(const Run& run, std::size_t index, const std::vector<Run>& runs,
             std::vector<Slot>& group) const {
    const Reach& reach = run.reaches[index];
    std::size_t position = index;
    for (const Run& other : runs) {
      if (other.group != run.group || &other == &run) continue;
      const auto next = std::ranges::partition_point(
          other.reaches, [&](const Reach& one) { return one.latest <= reach.earliest; });
      if (next != other.reaches.end() && next->earliest < reach.latest) {
        if (run.slots[index]->state.is_none()) return;  // slots without state are all alike
        ask_for_parameters(describe_choice(reach.settled() ? *next : reach, candidates_), sizes_,
                           candidates_);
      }
      position += static_cast<std::size_t>(next - other.reaches.begin());
    }
    group[position] = *run.slots[index];
    if (reach.settled()) group[position].name = candidates_[reach.earliest].name;
  }

  const Candidates& candidates_;
  const std::function<void(Assignment)>& found_;
  std::vector<std::size_t> sizes_;
  Partitioner partitioner_;
  std::vector<std::size_t> group_at_;           // in the order of assignment
  std::map<std::int64_t, std::int64_t> spare_;  // by size: the candidates that no slot accounts for yet
  std::vector<std::int64_t> blanks_;            // by group: the unassigned slots of unknown size
  std::vector<AssignedSlot> assigned_;
  std::int64_t steps_ = 0;
};

}  // namespace

void for_each_sorted_partition(const OptimizerShards& shards, const Candidates& candidates,
                               const std::function<void(Assignment)>& found) {
  Search(shards, candidates, found).run();
}

}  // namespace ckpt
