#include "ckpt/rename.hpp"

#include <algorithm>
#include <map>
#include <regex>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "io/fail.hpp"
#include "model/name_fitting.hpp"
#include "ops/renaming.hpp"

namespace ckpt {
namespace {

/// std::regex recurses for each character.
constexpr std::size_t kLongestKey = 2000;

class CompiledMap {
 public:
  explicit CompiledMap(const KeyMap& map) {
    if (map.pattern.empty()) bad_request("the pattern is empty; '^' stands for the start of a key");
    try {
      pattern_.assign(map.pattern);
    } catch (const std::regex_error& error) {
      bad_request("\"{}\" is not a regular expression: {}", map.pattern, error.what());
    }
    const std::string text =
        std::regex_replace(map.replacement, std::regex(R"(\\g<(\d)>)"), R"(\$1)");  // Python's form
    for (std::size_t index = 0; index < text.size(); ++index) {
      const bool is_group =
          (text[index] == '\\' || text[index] == '$') && text[index + 1] >= '0' && text[index + 1] <= '9';
      if (!is_group) {
        if (text[index] == '\\' && text[index + 1] == '.') continue;  // as people write it in the pattern
        if (text[index] == '\\')
          bad_request(R"(in "{}", a backslash must stand before a group's number)", map.replacement);
        format_.append(text[index] == '$' ? 2 : 1, text[index]);
        continue;
      }
      const auto group = static_cast<unsigned>(text[++index] - '0');
      if (group > pattern_.mark_count()) bad_request("\"{}\" has no group {}", map.pattern, group);
      format_ += group == 0 ? "$&" : fmt::format("$0{}", group);
    }
  }

  [[nodiscard]] std::string operator()(const std::string& name) const {
    if (name.size() > kLongestKey)
      unsupported("a key of {} characters is too long for a regular expression", name.size());
    // `(.*)` would also match the nothing that follows its first match.
    std::string out;
    auto rest = name.cbegin();
    for (std::sregex_iterator match(name.begin(), name.end(), pattern_), end; match != end; ++match) {
      if ((*match)[0].second == rest && rest != name.cbegin()) continue;
      out.append(rest, (*match)[0].first).append(match->format(format_));
      rest = (*match)[0].second;
    }
    return out.append(rest, name.cend());
  }

 private:
  std::regex pattern_;
  std::string format_;
};

std::string parent_of(const std::string& name) {
  return name.substr(0, name.rfind('.') + 1);
}

/// Paired keys go to their partners. Other names follow the longest prefix that changed.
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

}  // namespace

RenameReport rename_keys(Checkpoint& checkpoint, const RenameOptions& options) {
  const std::vector<CompiledMap> maps(options.maps.begin(), options.maps.end());
  std::vector<Renaming> renamings = renamable_parts(checkpoint.root, options.at);
  std::vector<bool> used(maps.size());
  for (Renaming& renaming : renamings) {
    renaming.rule = [&maps](std::string_view name) {
      std::string result(name);
      for (const CompiledMap& map : maps) result = map(result);
      return result;
    };
    for (std::string name : renaming.names) {
      for (std::size_t index = 0; index < maps.size(); ++index) {
        const std::string before = std::exchange(name, maps[index](name));
        if (name != before) used[index] = true;
      }
    }
  }
  RenameReport report = carry_out(checkpoint.tree, renamings);
  for (std::size_t index = 0; index < maps.size(); ++index) {
    if (!used[index]) checkpoint.warn(fmt::format("\"{}\" changes no key", options.maps[index].pattern));
  }
  return report;
}

RenameLikeReport rename_like(Checkpoint& checkpoint, const Checkpoint& other,
                             const RenameLikeOptions& options) {
  Tree scratch;
  const Value theirs =
      in_file(other.origin.name, [&] { return state_dict_of(scratch, choose_weights(other.root)); });
  const Part model =
      in_file(checkpoint.origin.name, [&] { return choose_weights(value_at(checkpoint.root, options.at)); });
  if (!model.is_state_dict())
    bad_request(
        "a whole pickled module has no keys to rename; `ckpt convert --weights-only` gives its state dict");

  const Value ours = state_dict_of(scratch, model);
  const Names our_keys = keys_of(ours);
  const Names their_keys = keys_of(theirs);
  const auto partners = fit_names(ours.dict(), theirs.dict(), Fitting::thorough);
  if (std::ranges::none_of(partners, [](const auto& partner) { return partner.has_value(); })) {
    bad_request("no change of prefix makes keys such as {} fit {}; use --map", list_some(our_keys, 2),
                list_some(their_keys, 2));
  }
  FittedRule rule;
  for (std::size_t index = 0; index < partners.size(); ++index) {
    if (const std::optional<std::size_t> partner = partners[index])
      rule.add(our_keys[index], their_keys[*partner]);
  }

  // An averaged copy and an optimizer follow, if they have the model's names.
  std::vector<Renaming> renamings = renamable_parts(checkpoint.root, options.at);
  for (Renaming& renaming : renamings) {
    if (std::ranges::all_of(renaming.names,
                            [&](const std::string& name) { return model.value.dict().contains(name); })) {
      renaming.rule = std::cref(rule);
    }
  }
  RenameLikeReport report{.renamed = carry_out(checkpoint.tree, renamings), .changes = rule.changes()};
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
