#include "ops/model_prefix.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "architectures/dialects.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/peft_names.hpp"

namespace ckpt {
namespace {

constexpr int kDeepestAttribute = 4;

class KnownNames {
 public:
  KnownNames(const Names& names, const ModelFamily* family)
      : names_(names.begin(), names.end()), family_(family) {}

  [[nodiscard]] bool contains(std::string_view name) const {
    if (names_.contains(name) || name.starts_with(kPeftWrapper)) return true;
    // Names outside the layers, such as "norm.weight", are too common to tell anything.
    if (name.find("layers.") != std::string_view::npos &&
        (find_rule(meta_dialect().rules, name) || find_rule(megatron_dialect().rules, name)))
      return true;
    const std::optional<MatchedRule> saved =
        family_ != nullptr ? find_rule(family_->saved_names, name) : std::nullopt;
    return saved && names_.contains(saved->target());
  }

 private:
  std::set<std::string, std::less<>> names_;
  const ModelFamily* family_;
};

/// The prefixes below which the most names are known.
Names best_prefixes(const HubModel& model, const PrefixClues& clues) {
  const KnownNames known(clues.known, model.config.family());
  std::map<std::string, std::size_t> counts;
  for (const std::string& name : model.weights | std::views::keys) {
    std::size_t end = 0;
    for (int depth = 0; depth <= kDeepestAttribute && (depth == 0 || end > 0);
         ++depth, end = name.find('.', end) + 1) {
      if (known.contains(std::string_view(name).substr(end))) ++counts[name.substr(0, end)];
    }
  }
  if (counts.empty() && clues.is_nested) {
    for (const std::string& name : model.weights | std::views::keys)
      counts[name.substr(0, name.find('.') + 1)] = 1;
  }
  if (counts.empty()) return {""};
  const std::size_t most = std::ranges::max(counts | std::views::values);
  Names best;
  std::ranges::copy_if(counts | std::views::keys, std::back_inserter(best),
                       [&](const std::string& prefix) { return counts.at(prefix) == most; });
  return best;
}

}  // namespace

std::string remove_model_prefix(HubModel& model, const PrefixClues& clues) {
  const Names choices = clues.chosen ? Names{*clues.chosen} : best_prefixes(model, clues);
  if (choices.size() > 1)
    ambiguous({{Action::choose_prefix, "to choose one", choices.front()}},
              "the checkpoint holds several models, under the prefixes {}", list_some(choices, 8));
  std::string prefix = choices.front();
  if (prefix.empty()) return prefix;
  if (!prefix.ends_with('.')) prefix += '.';

  TensorMap inside;
  Names outside;
  for (const auto& [name, tensor] : model.weights) {
    if (name.starts_with(prefix)) {
      inside.emplace(name.substr(prefix.size()), tensor);
    } else {
      outside.push_back(name);
    }
  }
  if (inside.empty()) bad_request("no key starts with \"{}\"; the keys are {}", prefix, list_some(outside));
  if (!outside.empty() && !clues.chosen)
    ambiguous({{Action::choose_prefix, "to leave them out", prefix}},
              "the model is under the prefix \"{}\", and {} outside it cannot be placed: {}", prefix,
              counted(outside.size(), "tensor"), list_some(outside, 8));
  if (!outside.empty())
    model.note(fmt::format("left out {} outside the prefix: {}", counted(outside.size(), "tensor"),
                           list_some(outside)));
  model.weights = std::move(inside);
  return prefix;
}

}  // namespace ckpt
