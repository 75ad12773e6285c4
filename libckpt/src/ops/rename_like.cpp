#include <algorithm>
#include <map>

#include "ckpt/rename.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/renaming.hpp"
#include "pytorch/name_fitting.hpp"
#include "pytorch/roles.hpp"

namespace ckpt {
namespace {

std::string parent_of(const std::string& name) {
  return name.substr(0, name.rfind('.') + 1);
}

/// Renames a paired key to its partner's name. Any other name gets the change of the longest prefix that it
/// starts with.
class FittedRule {
 public:
  void add(const std::string& ours, const std::string& theirs) {
    known_.emplace(ours, theirs);
    const auto [from, to] = differing_prefixes(ours, theirs);
    ++counts_[{std::string(from), std::string(to)}];
    if (ours.find('.') != std::string::npos) known_.emplace(parent_of(ours), parent_of(theirs));
  }

  [[nodiscard]] std::vector<PrefixChange> changes() const {
    std::vector<PrefixChange> changes;
    for (const auto& [change, keys] : counts_) {
      if (change.first != change.second) changes.push_back({change.first, change.second, keys});
    }
    std::ranges::stable_sort(changes, std::greater(), &PrefixChange::keys);
    return changes;
  }

  [[nodiscard]] std::string operator()(std::string_view name) const {
    if (const auto found = known_.find(name); found != known_.end()) return found->second;
    std::pair<std::size_t, std::size_t> best;
    std::string result(name);
    for (const auto& [change, keys] : counts_) {
      if (!name.starts_with(change.first) || std::pair(change.first.size(), keys) < best) continue;
      best = {change.first.size(), keys};
      result = change.second + std::string(name.substr(change.first.size()));
    }
    return result;
  }

 private:
  std::map<std::string, std::string, std::less<>> known_;
  std::map<std::pair<std::string, std::string>, std::size_t> counts_;
};

bool shapes_differ(Value one, Value other) {
  return one.is(Kind::tensor) && other.is(Kind::tensor) && one.tensor().shape() != other.tensor().shape();
}

/// The model whose keys are renamed. Here a path selects what to rename, and not what to write.
Part model_to_rename(Value root, std::string_view at) {
  try {
    return choose_weights(root, /*averaged=*/false, at);
  } catch (const Error& error) {
    Remedies remedies = error.remedies();
    for (Remedy& remedy : remedies) {
      if (remedy.action == Action::choose_subtree) remedy.action = Action::rename_subtree;
    }
    throw with_remedies(error, std::move(remedies));
  }
}

/// The model whose keys are to be matched. No option selects a path in its checkpoint.
Part model_to_match(Value root) {
  try {
    return choose_weights(root);
  } catch (const Error& error) {
    Remedies remedies = error.remedies();
    std::erase_if(remedies, [](const Remedy& remedy) { return remedy.action == Action::choose_subtree; });
    throw with_remedies(error, std::move(remedies));
  }
}

}  // namespace

RenameLikeReport rename_like(Checkpoint& checkpoint, const Checkpoint& other,
                             const RenameLikeOptions& options) {
  Tree scratch;
  const Value theirs =
      in_file(other.origin.name, [&] { return state_dict_of(scratch, model_to_match(other.root)); });
  const Part model =
      in_file(checkpoint.origin.name, [&] { return model_to_rename(checkpoint.root, options.at); });
  if (!model.is_state_dict())
    bad_request({{Action::weights_only, "to get its state dict"}},
                "the model is a whole pickled module, which has no keys to rename");

  const Value ours = state_dict_of(scratch, model);
  const Names our_keys = keys_of(ours);
  const Names their_keys = keys_of(theirs);
  const auto partners = fit_names(ours.dict(), theirs.dict(), Fitting::thorough);
  if (std::ranges::none_of(partners, [](const auto& partner) { return partner.has_value(); })) {
    Names rivals;
    for (const auto& [from, to] : rival_prefixes(ours.dict(), theirs.dict()))
      rivals.push_back(fmt::format("\"{}\" to \"{}\"", from, to));
    if (rivals.size() > 1)
      ambiguous({{Action::map_keys, "instead, to make one of these changes"}},
                "several changes of prefix make the keys match the other checkpoint's equally well: {}",
                list_some(rivals));
    bad_request({{Action::map_keys, "instead, to rename the keys by a pattern"}},
                "no change of prefix makes keys such as {} match the other checkpoint's keys, such as {}",
                list_some(our_keys, 2), list_some(their_keys, 2));
  }
  FittedRule rule;
  for (std::size_t index = 0; index < partners.size(); ++index) {
    if (const std::optional<std::size_t> partner = partners[index])
      rule.add(our_keys[index], their_keys[*partner]);
  }

  // EMA weights and optimizers are renamed too, if they use the model's names.
  std::vector<Renaming> renamings = renamable_parts(checkpoint.root, options.at);
  for (Renaming& renaming : renamings) {
    if (std::ranges::all_of(renaming.names,
                            [&](const std::string& name) { return model.value.dict().contains(name); })) {
      renaming.rule = std::cref(rule);
    }
  }
  let_copies_follow(renamings);
  RenameLikeReport report{.renamed = carry_out(checkpoint, renamings), .changes = rule.changes()};
  for (const auto& [key, value] : state_dict_of(scratch, model).dict()) {
    const Value* partner = theirs.dict().find(key.text());
    if (partner == nullptr) report.unexpected.push_back(key.text());
    if (partner != nullptr && shapes_differ(value, *partner)) report.other_shape.push_back(key.text());
  }
  std::ranges::copy_if(their_keys, std::back_inserter(report.missing),
                       [&](const std::string& key) { return !model.value.dict().contains(key); });
  return report;
}

}  // namespace ckpt
