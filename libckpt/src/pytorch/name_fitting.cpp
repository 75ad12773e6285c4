#include "pytorch/name_fitting.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "pytorch/names.hpp"

namespace ckpt {
namespace {

/// Each round settles one prefix and looks at all names.
constexpr std::size_t kMostRounds = 256;
/// An ending that more names than this share, such as "weight", is no evidence of a match.
constexpr std::size_t kMostAlike = 4;

struct KeysAndShapes {
  explicit KeysAndShapes(const Dict& dict) {
    for (const auto& [key, value] : dict) {
      names.push_back(key.text());
      shapes.push_back(value.is(Kind::tensor) ? shape_text(value.tensor().shape()) : "");
    }
  }

  void unwrap() { std::ranges::transform(names, names.begin(), Unwrapping::of(names)); }

  Names names;
  Names shapes;
};

/// Where each segment starts.
std::vector<std::size_t> segment_starts(std::string_view name) {
  std::vector<std::size_t> starts = {0};
  for_each_module_segment(
      name, [&](std::string_view segment) { starts.push_back(starts.back() + segment.size() + 1); });
  return starts;
}

std::string without_digits(std::string_view text) {
  std::string rest(text);
  std::erase_if(rest, [](char letter) { return letter >= '0' && letter <= '9'; });
  return rest;
}

class Fitter {
 public:
  Fitter(const Dict& ours, const Dict& theirs)
      : ours_(ours), theirs_(theirs), partners_(ours.size()), taken_(theirs.size()) {}

  std::vector<std::optional<std::size_t>> run(Fitting fitting) {
    pair_by({});
    ours_.unwrap();
    theirs_.unwrap();
    pair_by({});
    if (fitting == Fitting::cautious) {
      const std::size_t most = std::min(partners_.size(), taken_.size()) / 2 + 1;
      if (const std::optional<Change> change = best_change(); change && pairs_by(*change).size() >= most)
        pair_by(*change);
      return partners_;
    }
    for (std::size_t round = 0; round < kMostRounds; ++round) {
      const std::optional<Change> change = best_change();
      if (!change) break;
      pair_by(*change);
    }
    return partners_;
  }

  /// For keys of which none could be paired: the changes that would each pair the most.
  [[nodiscard]] std::vector<PrefixPair> rivals() {
    ours_.unwrap();
    theirs_.unwrap();
    std::vector<PrefixPair> best;
    std::size_t most = 0;
    for (const auto& [change, pairs] : votes()) {
      if (pairs.size() < most || !is_convincing(change, pairs)) continue;
      if (std::exchange(most, pairs.size()) < pairs.size()) best.clear();
      best.emplace_back(change);
    }
    return best;
  }

 private:
  using Change = std::pair<std::string_view, std::string_view>;
  using Pairs = std::vector<std::pair<std::size_t, std::size_t>>;

  [[nodiscard]] Pairs pairs_by(const Change& change) const {
    std::unordered_map<std::string_view, std::size_t> open;
    for (std::size_t index = 0; index < taken_.size(); ++index) {
      const std::string_view name = theirs_.names[index];
      if (!taken_[index] && name.starts_with(change.second))
        open.emplace(name.substr(change.second.size()), index);
    }
    Pairs pairs;
    for (std::size_t index = 0; index < partners_.size(); ++index) {
      const std::string_view name = ours_.names[index];
      if (partners_[index] || !name.starts_with(change.first)) continue;
      if (const auto found = open.extract(name.substr(change.first.size())))
        pairs.emplace_back(index, found.mapped());
    }
    return pairs;
  }

  void pair_by(const Change& change) {
    for (const auto& [ours, theirs] : pairs_by(change)) {
      partners_[ours] = theirs;
      taken_[theirs] = true;
    }
  }

  /// Each of our unpaired keys finds their keys with the same shape and the longest common ending, and votes
  /// for the prefix changes that lead to those.
  [[nodiscard]] std::map<Change, Pairs> votes() const {
    std::map<std::pair<std::string_view, std::string_view>, std::vector<std::size_t>> by_end;
    for (std::size_t index = 0; index < taken_.size(); ++index) {
      const std::string_view name = theirs_.names[index];
      if (taken_[index]) continue;
      for (const std::size_t start : segment_starts(name))
        by_end[{name.substr(start), theirs_.shapes[index]}].push_back(index);
    }
    std::map<Change, Pairs> votes;
    for (std::size_t index = 0; index < partners_.size(); ++index) {
      const std::string_view name = ours_.names[index];
      if (partners_[index]) continue;
      for (const std::size_t start : segment_starts(name)) {
        const auto alike = by_end.find({name.substr(start), ours_.shapes[index]});
        if (alike == by_end.end()) continue;
        if (alike->second.size() > kMostAlike) break;
        for (const std::size_t other : alike->second)
          votes[differing_prefixes(name, theirs_.names[other])].emplace_back(index, other);
        break;
      }
    }
    return votes;
  }

  /// Rejects changes that may be coincidence: any two Linear layers of one size have keys that end alike, and
  /// a layer with another number may well be another layer.
  [[nodiscard]] bool is_convincing(const Change& change, const Pairs& pairs) const {
    const auto& [from, to] = change;
    if (without_digits(from) == without_digits(to)) return false;
    if (pairs.size() == std::min(partners_.size(), taken_.size())) return true;
    std::set<std::string_view> modules;
    for (const auto& [ours, theirs] : pairs) {
      const std::string_view rest = std::string_view(ours_.names[ours]).substr(from.size());
      if (rest.find('.') != std::string_view::npos) modules.insert(rest.substr(0, rest.rfind('.')));
    }
    const bool only_adds_or_removes = from.ends_with(to) || to.ends_with(from);
    return modules.size() >= (only_adds_or_removes ? 1 : 2);
  }

  /// The prefix change with the most votes, among those whose keys no other change claims with as many votes.
  [[nodiscard]] std::optional<Change> best_change() const {
    const std::map<Change, Pairs> all = votes();
    std::vector<std::multiset<std::size_t>> on_ours(partners_.size());
    std::vector<std::multiset<std::size_t>> on_theirs(taken_.size());
    for (const auto& [change, pairs] : all) {
      for (const auto& [ours, theirs] : pairs) {
        on_ours[ours].insert(pairs.size());
        on_theirs[theirs].insert(pairs.size());
      }
    }
    std::optional<Change> best;
    std::size_t most = 0;
    for (const auto& [change, pairs] : all) {
      const auto wins = [count = pairs.size()](const std::multiset<std::size_t>& claims) {
        return *claims.rbegin() == count && claims.count(count) == 1;
      };
      if (pairs.size() > most && is_convincing(change, pairs) &&
          std::ranges::all_of(pairs, [&](const auto& pair) {
            return wins(on_ours[pair.first]) && wins(on_theirs[pair.second]);
          })) {
        best = change;
        most = pairs.size();
      }
    }
    return best;
  }

  KeysAndShapes ours_;
  KeysAndShapes theirs_;
  std::vector<std::optional<std::size_t>> partners_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<std::optional<std::size_t>> fit_names(const Dict& ours, const Dict& theirs, Fitting fitting) {
  return Fitter(ours, theirs).run(fitting);
}

std::vector<PrefixPair> rival_prefixes(const Dict& ours, const Dict& theirs) {
  return Fitter(ours, theirs).rivals();
}

std::pair<std::string_view, std::string_view> differing_prefixes(std::string_view one,
                                                                 std::string_view other) {
  for (const std::size_t start : segment_starts(one)) {
    const std::string_view end = one.substr(start);
    if (!other.ends_with(end)) continue;
    const std::string_view rest = other.substr(0, other.size() - end.size());
    if (rest.empty() || rest.ends_with('.')) return {one.substr(0, start), rest};
  }
  return {one, other};
}

}  // namespace ckpt
