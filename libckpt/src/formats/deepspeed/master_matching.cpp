#include "formats/deepspeed/master_matching.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/fail.hpp"
#include "formats/deepspeed/agreement.hpp"
#include "pytorch/slot_matching.hpp"
#include "tensor/numbers.hpp"
#include "tree/provenance.hpp"

namespace ckpt::deepspeed {
namespace {

constexpr std::int64_t kComparedElements = 64;

/// Positions among the candidates, in ascending order.
using Matches = std::vector<std::size_t>;

class Matcher {
 public:
  explicit Matcher(const Stage& stage)
      : weights_(stage.weights),
        candidates_(parameter_candidates(stage.weights, stage.out.provenance->buffer_names)) {
    for (const Candidate& candidate : candidates_)
      samples_.push_back(sample(weights_.at(candidate.name).tensor()));
  }

  [[nodiscard]] const Candidates& candidates() const { return candidates_; }

  [[nodiscard]] Matches matches(const Tensor& master) const {
    const std::vector<double> exact = sample(master);
    Matches found;
    for (std::size_t index = 0; index < candidates_.size(); ++index) {
      if (candidates_[index].shape != master.shape()) continue;
      const DType dtype = weights_.at(candidates_[index].name).tensor().dtype();
      const auto is_close = [dtype](double stored, double number) {
        return is_rounding_of(stored, dtype, number);
      };
      if (std::ranges::equal(samples_[index], exact, is_close)) found.push_back(index);
    }
    return found;
  }

 private:
  /// From the middle, since an embedding's first row is often zero.
  static std::vector<double> sample(const Tensor& tensor) {
    return peek(tensor, std::max<std::int64_t>(tensor.numel() - kComparedElements, 0) / 2, kComparedElements);
  }

  Value weights_;
  Candidates candidates_;
  std::vector<std::vector<double>> samples_;
};

void require_names_match(const Group& group, const std::vector<Matches>& matches,
                         const Candidates& candidates) {
  for (std::size_t index = 0; index < matches.size(); ++index) {
    const std::string& name = group.slots[index].name;
    const auto is_named = [&](std::size_t match) { return candidates[match].name == name; };
    const bool is_candidate = std::ranges::count(candidates, name, &Candidate::name) > 0;
    if (is_candidate && !matches[index].empty() && std::ranges::none_of(matches[index], is_named)) {
      bad_request({{Action::list_parameters, "with the parameters in the optimizer's order"}},
                  "the assumed order of parameters puts \"{}\" at a position where the optimizer has the "
                  "master weights of \"{}\"",
                  name, candidates[matches[index].front()].name);
    }
  }
}

/// Returns whether the model's order had to decide.
bool name_group(Group& group, const std::vector<Matches>& matches, const Candidates& candidates,
                std::set<std::size_t>& taken, std::span<const std::size_t> sizes) {
  const bool is_settled = std::ranges::all_of(matches, [](const Matches& some) { return some.size() == 1; });
  std::size_t earliest = 0;
  for (std::size_t index = 0; index < matches.size(); ++index) {
    const auto choice = std::ranges::find_if(matches[index], [&](std::size_t match) {
      return !taken.contains(match) && (is_settled || match >= earliest);
    });
    if (choice == matches[index].end()) {
      ask_for_parameters(fmt::format("a parameter group is not in the model's order at \"{}\", and some of "
                                     "its parameters cannot be told apart by their values",
                                     candidates[matches[index].front()].name),
                         sizes, candidates);
    }
    group.slots[index].name = candidates[*choice].name;
    taken.insert(*choice);
    earliest = *choice + 1;
  }
  return !is_settled;
}

}  // namespace

void name_slots_by_masters(Groups& groups, const std::vector<std::vector<Tensor>>& masters,
                           const Stage& stage) {
  const Matcher matcher(stage);
  std::vector<std::vector<Matches>> matches;
  std::vector<std::size_t> sizes;
  for (const std::vector<Tensor>& of_group : masters) {
    sizes.push_back(of_group.size());
    std::ranges::transform(of_group, std::back_inserter(matches.emplace_back()),
                           [&](const Tensor& master) { return matcher.matches(master); });
  }
  bool assumed = false;
  // A script may have changed a parameter after the last step, and then its master matches nothing.
  if (stage.options.parameters || std::ranges::any_of(matches | std::views::join, &Matches::empty)) {
    assumed = name_slots(groups, stage.weights, stage.out.provenance->buffer_names, stage.options.parameters);
    for (std::size_t group = 0; group < groups.size(); ++group)
      require_names_match(groups[group], matches[group], matcher.candidates());
  } else {
    std::set<std::size_t> taken;
    for (std::size_t group = 0; group < groups.size(); ++group) {
      assumed = name_group(groups[group], matches[group], matcher.candidates(), taken, sizes) || assumed;
    }
  }
  if (assumed) {
    stage.out.note(std::string(kModelOrderAssumed), {{Action::list_parameters, "if the order is different"}});
  } else {
    stage.out.note(
        "the files do not name the optimizer's parameters, so their order was checked against the master "
        "weights");
  }
}

}  // namespace ckpt::deepspeed
