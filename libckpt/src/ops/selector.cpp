#include "ops/selector.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "ops/globs.hpp"
#include "ops/hidden_averages.hpp"
#include "ops/submodule.hpp"
#include "pytorch/roles.hpp"

namespace ckpt {

Selector::Selector(Selection selection, std::size_t inputs)
    : selection_(std::move(selection)), inputs_left_(inputs) {
  if (selection_.anywhere) selection_.filter.wrapped = Filter::Wrapped::anywhere;
}

Selected Selector::apply(Checkpoint& checkpoint) {
  --inputs_left_;
  return in_file(checkpoint.origin.name, [&] {
    Selected selected{.path = selection_.at};
    selection_.takes_weights() ? take_weights(checkpoint, selected)
                               : select_subtree(checkpoint, selection_.at);
    if (!selection_.filter.empty()) take_entries(checkpoint);
    if (selection_.takes_weights() && selection_.anywhere)
      selected.renamed = strip_prefix(checkpoint, {.anywhere = true});
    return selected;
  });
}

void Selector::take_weights(Checkpoint& checkpoint, Selected& selected) {
  const std::string& at = selection_.at;
  const bool has_averaged_part = selection_.averaged && holds_averaged_part(checkpoint.root, at);
  const bool is_last_chance = inputs_left_ == 0 && !has_found_average_;
  const bool averaged =
      selection_.averaged && (has_averaged_part || is_last_chance || has_hidden_average(checkpoint.root, at));
  if (selection_.averaged && !averaged)
    checkpoint.note(
        fmt::format("{} has no averaged copy beside its model, so its weights are taken as they are",
                    checkpoint.origin.name));
  has_found_average_ = has_found_average_ || averaged;

  const Part part = choose_weights(checkpoint.root, has_averaged_part, at);
  selected.path = part.path;
  // mmengine and Lightning save the average as the model.
  selected.is_averaged = averaged || part.role == Role::averaged_weights ||
                         (!part.is_copy() && !find_parts(checkpoint.root, Role::unaveraged_weights).empty());
  select_weights(checkpoint, averaged, at);
  if (averaged && !selection_.anywhere) strip_prefix(checkpoint, {.keep_inner_modules = true});

  const std::string& name = selection_.submodule;
  if (name.empty()) return;
  if (take_submodule(checkpoint, name, selection_.anywhere)) {
    has_found_submodule_ = true;
  } else if (inputs_left_ == 0 && !has_found_submodule_) {
    fail_without_submodule(checkpoint.root, name);
  } else {
    checkpoint.note(
        fmt::format("{} has no submodule {}, so all of its weights are taken", checkpoint.origin.name, name));
  }
}

void Selector::take_entries(Checkpoint& checkpoint) {
  Filter filter = selection_.filter;
  if (inputs_left_ > 0 || unmatched_) {
    const std::span root(&checkpoint.root, 1);
    std::set<std::string> unmatched =
        unmatched_globs(fitted_to(root, filter), root, /*enters_objects=*/false);
    std::erase_if(unmatched,
                  [this](const std::string& glob) { return unmatched_ && !unmatched_->contains(glob); });
    if (inputs_left_ == 0) require_all_matched(unmatched);
    unmatched_ = std::move(unmatched);
    filter.allow_unmatched = true;
  }
  select_entries(checkpoint, filter);
}

void select(Checkpoint& checkpoint, const Selection& selection) {
  Selector(selection).apply(checkpoint);
}

}  // namespace ckpt
