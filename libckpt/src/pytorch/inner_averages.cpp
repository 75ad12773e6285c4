#include "pytorch/inner_averages.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pytorch/names.hpp"

namespace ckpt {
namespace {

// ema-pytorch keeps the average under this name, beside `online_model` and its counters.
constexpr std::string_view kAverageOfHolder = "ema_model.";

constexpr auto kAverageNames = std::to_array<std::string_view>({"ema", "swa", "averaged"});

std::string without_dots(std::string_view name) {
  std::string rest(name);
  std::erase(rest, '.');
  return rest;
}

/// The key up to its first module that is named as an average, or up to the ema-pytorch object that holds
/// that.
std::optional<std::string> lead_of(const std::string& key, const Dict& entries) {
  std::string lead;
  bool is_found = false;
  for_each_module_segment(key, [&](std::string_view segment) {
    if (is_found) return;
    is_found = mentions(segment, kAverageNames);
    if (!is_found || !entries.contains(lead + "initted")) lead.append(segment).append(".");
  });
  return is_found ? std::optional(lead) : std::nullopt;
}

class AverageMatcher {
 public:
  AverageMatcher(Value weights, const std::set<std::string>& leads) : weights_(weights) {
    // Stable Diffusion removes the dots from the names, so all names are compared without them.
    for (const std::string& key : keys_of(weights)) {
      const auto is_inside = [&](const std::string& lead) { return key.starts_with(lead); };
      if (!weights.at(key).is(Kind::tensor) || std::ranges::any_of(leads, is_inside)) continue;
      for (std::size_t start = 0, dot = 0; dot != std::string::npos; start = dot + 1) {
        dot = key.find('.', start);
        by_ending_[without_dots(key.substr(start))].emplace(key.substr(0, start), key);
      }
    }
  }

  [[nodiscard]] std::optional<InnerAverage> match(const std::string& lead) const {
    const std::vector<Averaged> averaged = averaged_under(lead);
    std::map<std::string, std::size_t> votes;
    for (const Averaged& one : averaged) {
      for (const auto& [prefix, original] : originals_of(one)) ++votes[prefix];
    }
    std::size_t most = 0;
    for (const auto& [prefix, count] : votes) most = std::max(most, count);
    if (2 * most <= averaged.size()) return alone(lead, averaged);

    std::erase_if(votes, [most](const auto& vote) { return vote.second < most; });
    auto online = votes;
    std::erase_if(online, [&](const auto& vote) { return !is_online_model(lead, vote.first, averaged); });
    const std::string prefix = likeliest(lead, online.empty() ? votes : online);
    InnerAverage inner{.lead = lead};
    for (const Averaged& one : averaged) {
      const Originals originals = originals_of(one);
      if (originals.count(prefix) != 1)
        ambiguous("the averaged (EMA) weights under {}* have the key \"{}\", for which the model has {}",
                  lead, one.key, originals.contains(prefix) ? "several weights" : "no weight");
      inner.keys.emplace_back(originals.find(prefix)->second, one.key);
    }
    return inner;
  }

 private:
  struct Averaged {
    std::string key;
    std::string name;  ///< Without the lead and any wrappers.
  };
  /// Keys of the model, by the prefix that they have before an average's name.
  using Originals = std::multimap<std::string, std::string>;

  [[nodiscard]] bool is_holder(const std::string& lead) const {
    return weights_.dict().contains(lead + "initted");
  }

  /// ema-pytorch saves the model that it averages a second time, which shows what part of a larger one that
  /// is.
  [[nodiscard]] bool is_online_model(const std::string& lead, const std::string& prefix,
                                     const std::vector<Averaged>& averaged) const {
    return std::ranges::all_of(averaged, [&](const Averaged& one) {
      const Value online = weights_.get(lead + "online_model." + one.name);
      const Value own = weights_.get(prefix + one.name);
      return online.is(Kind::tensor) && own.is(Kind::tensor) && online.tensor().is_tied_to(own.tensor());
    });
  }

  /// Leaves out the counters and the decay.
  [[nodiscard]] std::vector<Averaged> averaged_under(const std::string& lead) const {
    const std::string start = lead + std::string(is_holder(lead) ? kAverageOfHolder : "");
    std::vector<Averaged> averaged;
    Names names;
    for (const auto& [key, value] : weights_.dict()) {
      if (!key.text().starts_with(start) || !value.is(Kind::tensor)) continue;
      const Averaged one{key.text(), key.text().substr(start.size())};
      if (value.tensor().numel() == 1 && one.name.find('.') == std::string::npos && originals_of(one).empty())
        continue;
      names.push_back(averaged.emplace_back(one).name);
    }
    const Unwrapping bare = Unwrapping::of(names);
    for (Averaged& one : averaged) one.name = bare(one.name);
    return averaged;
  }

  [[nodiscard]] Originals originals_of(const Averaged& one) const {
    const auto found = by_ending_.find(without_dots(one.name));
    Originals originals = found == by_ending_.end() ? Originals() : found->second;
    std::erase_if(originals, [&](const auto& original) {
      return weights_.at(original.second).tensor().shape() != weights_.at(one.key).tensor().shape();
    });
    return originals;
  }

  /// The counters of ema-pytorch and of AveragedModel show an average even without its model.
  [[nodiscard]] std::optional<InnerAverage> alone(const std::string& lead,
                                                  const std::vector<Averaged>& averaged) const {
    if (averaged.empty() || (!is_holder(lead) && !weights_.dict().contains(lead + "n_averaged")))
      return std::nullopt;
    InnerAverage inner{.lead = lead, .is_alone = true};
    for (const Averaged& one : averaged) inner.keys.emplace_back(one.name, one.key);
    return inner;
  }

  /// Among submodules that fit equally well, "G_ema." belongs to "G.".
  static std::string likeliest(const std::string& lead, const std::map<std::string, std::size_t>& tied) {
    Names all;
    Names named;
    for (const auto& [prefix, count] : tied) {
      all.push_back(prefix);
      const std::string bare = without_dots(Unwrapping{.inner_modules = true}(prefix));
      if (without_dots(lead).find(bare) != std::string::npos) named.push_back(prefix);
    }
    if (all.size() != 1 && named.size() != 1)
      ambiguous({{Action::exclude, "as a separate step, to drop the others"}},
                "the averaged (EMA) weights under {}* fit several parts of the model: {}", lead,
                list_some(all));
    return all.size() == 1 ? all.front() : named.front();
  }

  Value weights_;
  std::unordered_map<std::string, Originals> by_ending_;
};

}  // namespace

std::vector<InnerAverage> find_inner_averages(Value state_dict) {
  std::set<std::string> leads;
  for (const std::string& key : keys_of(state_dict)) {
    if (std::optional<std::string> lead = lead_of(key, state_dict.dict())) leads.insert(std::move(*lead));
  }
  if (leads.empty()) return {};
  const AverageMatcher matcher(state_dict, leads);
  std::vector<InnerAverage> found;
  for (const std::string& lead : leads) {
    if (std::optional<InnerAverage> inner = matcher.match(lead)) found.push_back(std::move(*inner));
  }
  return found;
}

}  // namespace ckpt
