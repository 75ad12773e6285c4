#include "ops/optimizer_fit.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/slot_matching.hpp"

namespace ckpt {
namespace {

/// Only for the optimizers of torch.optim is it certain that state has the shape of its parameter.
bool has_only_standard_state(Value optimizer) {
  constexpr auto kOthers =
      std::to_array<std::string_view>({"step", "sum", "prev", "step_size", "ax", "eta", "mu", "mu_product",
                                       "variance", "row_var", "col_var", "RMS"});
  const auto is_standard = [&](const std::string& name) {
    return is_moment_name(name) || std::ranges::count(kOthers, name) > 0;
  };
  return std::ranges::all_of(optimizer.at("state").dict(), [&](const Dict::Entry& entry) {
    return entry.value.mapping() == nullptr || std::ranges::all_of(keys_of(entry.value), is_standard);
  });
}

class FitChecker {
 public:
  FitChecker(const std::vector<Part>& parts, std::vector<NamedTensor> loose) : loose_(std::move(loose)) {
    for (const Part& part : parts) {
      if (part.role != Role::weights && part.role != Role::module) continue;
      const Value weights = state_dict_of(scratch_, part);
      const Unwrapping bare = Unwrapping::of(keys_of(weights));
      for (const auto& [key, value] : weights.dict()) {
        if (!value.is(Kind::tensor)) continue;
        shapes_by_name_[key.text()].insert(value.tensor().shape());
        shapes_by_name_[bare(key.text())].insert(value.tensor().shape());
      }
      const Candidates own = parameter_candidates(weights);
      candidates_.insert(candidates_.end(), own.begin(), own.end());
    }
  }

  void check(const Part& optimizer) {
    path_ = optimizer.path;
    Groups groups;
    try {
      groups = read_groups(optimizer.value);
    } catch (const Error& error) {
      report(true, describe(error, error.where()));
      return;
    }
    check_moments(optimizer.value);
    is_standard_ = has_only_standard_state(optimizer.value);
    if (candidates_.empty()) return;
    if (all_named(groups)) {
      check_named(groups, Unwrapping::of(names_in_optimizer(optimizer.value)));
    } else {
      check_numbered(groups);
    }
  }

  std::vector<Misfit> findings;

 private:
  void report(bool is_certain, std::string text) { findings.push_back({is_certain, path_, std::move(text)}); }

  void check_moments(Value optimizer) {
    for (const auto& [key, state] : optimizer.at("state").dict()) {
      const Value first = state.get("exp_avg");
      const Value second = state.get("exp_avg_sq");
      // Some optimizers keep one second moment for a whole tensor or a row.
      if (first.is(Kind::tensor) && second.is(Kind::tensor) &&
          first.tensor().shape() != second.tensor().shape()) {
        report(second.tensor().numel() >= first.tensor().numel(),
               fmt::format("state {} has exp_avg of shape {}, but exp_avg_sq of shape {}", repr(key),
                           shape_text(first.tensor().shape()), shape_text(second.tensor().shape())));
      }
    }
  }

  void check_named(const Groups& groups, const Unwrapping& bare) {
    Names unknown_names;
    for (const Group& group : groups) {
      for (const Slot& slot : group.slots) {
        const auto known =
            shapes_by_name_.find(shapes_by_name_.contains(slot.name) ? slot.name : bare(slot.name));
        if (known == shapes_by_name_.end()) {
          unknown_names.push_back(slot.name);
        } else if (slot.shape && !known->second.contains(*slot.shape)) {
          report(is_standard_,
                 fmt::format("the state of \"{}\" has shape {}, but the parameter has shape {}", slot.name,
                             shape_text(*slot.shape), shape_text(*known->second.begin())));
        }
      }
    }
    if (!unknown_names.empty())
      report(false, fmt::format("the optimizer lists parameters that no model in the checkpoint has: {}",
                                list_some(unknown_names)));
  }

  void check_numbered(const Groups& groups) {
    std::map<Shape, std::int64_t> spare;
    for (const Candidate& candidate : candidates_) ++spare[candidate.shape];
    for (const NamedTensor& named : loose_) ++spare[named.tensor.shape()];
    Names misfits;
    std::size_t index = 0;
    for (const Group& group : groups) {
      for (const Slot& slot : group.slots) {
        if (slot.shape && --spare[*slot.shape] < 0)
          misfits.push_back(fmt::format("{} {}", index, shape_text(*slot.shape)));
        ++index;
      }
    }
    if (!misfits.empty()) {
      report(is_standard_,
             fmt::format("no parameter of the model is left to match the shape of optimizer state {}",
                         list_some(misfits)));
    } else if (index > candidates_.size() + loose_.size()) {
      report(false, fmt::format("the optimizer lists {}, but the model has only {}",
                                counted(index, "parameter"), candidates_.size()));
    } else if (loose_.empty() && !fit_chains(chains_of(groups), candidates_)) {
      report(false,
             "the optimizer state is not in the order of the model's parameters, and torch.optim matches "
             "state to parameters by position");
    }
  }

  std::vector<NamedTensor> loose_;
  Tree scratch_;
  std::map<std::string, std::set<Shape>> shapes_by_name_;
  Candidates candidates_;
  std::string path_;
  bool is_standard_ = true;
};

}  // namespace

std::vector<Misfit> check_optimizer_fit(Value root) {
  const std::vector<Part> parts = find_parts(root);
  if (std::ranges::none_of(parts, is_optimizer_state, &Part::value)) return {};
  FitChecker checker(parts, loose_tensors(root));
  for (const Part& part : parts) {
    if (is_optimizer_state(part.value)) checker.check(part);
  }
  return std::move(checker.findings);
}

}  // namespace ckpt
