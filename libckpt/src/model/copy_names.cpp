#include "model/copy_names.hpp"

#include <algorithm>

#include "model/roles.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kTorchtitanTail = ".ema_params.";
constexpr std::size_t kMostPrefixes = 8;

/// `start`, and the wrappers that follow it in all keys that have it.
std::string with_wrappers(const std::string& start, const Names& keys) {
  Names rests;
  for (const std::string& key : keys) {
    if (key.starts_with(start) && key.find('.') != std::string::npos)
      rests.push_back(key.substr(start.size()));
  }
  return start + leading_wrappers(rests);
}

/// The empty prefix, and then the first few segments that follow `start`, those that say "average" first.
Names first_segments(const Names& keys, const std::string& start) {
  Names segments = {""};
  for (const std::string& key : keys) {
    const std::size_t dot = key.starts_with(start) ? key.find('.', start.size()) : std::string::npos;
    if (dot == std::string::npos || segments.size() > kMostPrefixes) continue;
    std::string segment = key.substr(start.size(), dot + 1 - start.size());
    if (std::ranges::count(segments, segment) == 0) segments.push_back(std::move(segment));
  }
  std::stable_partition(segments.begin() + 1, segments.end(), is_named_as_average);
  return segments;
}

}  // namespace

CopyNames::CopyNames(const Part& copy, std::span<const Part> parts) {
  Tree scratch;
  const Names keys = keys_of(state_dict_of(scratch, copy));
  const auto any_key = [&](std::string_view start, std::string_view middle = {}) {
    return std::ranges::any_of(keys, [&](const std::string& key) {
      return key.starts_with(start) && key.find(middle) != std::string::npos;
    });
  };
  has_tails_ = any_key("state.", kTorchtitanTail);
  if (any_key("online_model.")) online_lead_ = with_wrappers("online_model.", keys);
  const std::string own_lead = with_wrappers(has_tails_              ? "state."
                                             : any_key("ema_model.") ? "ema_model."
                                                                     : "",
                                             keys);
  lead_ = own_lead;
  for (const Part& part : parts) {
    const bool is_model =
        part.role == Role::weights || (part.role == Role::module && !is_named_as_average(part.path));
    if (is_model && part.value.identity() != copy.value.identity()) try_model(keys, part, own_lead);
  }
}

void CopyNames::try_model(const Names& keys, const Part& model, const std::string& own_lead) {
  Tree scratch;
  const Names model_keys = keys_of(state_dict_of(scratch, model));
  const Unwrapping bare = Unwrapping::of(model_keys);
  Names bare_names;
  auto by_name = std::make_shared<std::unordered_map<std::string, std::string>>();
  for (const std::string& key : model_keys) by_name->emplace(bare_names.emplace_back(bare(key)), key);

  CopyNames trial = *this;
  trial.model_ = &model;
  trial.model_keys_ = std::move(by_name);
  const Names model_prefixes = first_segments(bare_names, "");
  for (const std::string& own_prefix : first_segments(keys, own_lead)) {
    for (const std::string& model_prefix : model_prefixes) {
      trial.lead_ = with_wrappers(own_lead + own_prefix, keys);
      trial.model_prefix_ = model_prefix;
      trial.paired_ = trial.count_paired(keys);
      // Any two modules share a few names once enough is cut off.
      const bool is_plausible =
          (own_prefix.empty() && model_prefix.empty()) || 3 * trial.paired_ > keys.size();
      if (is_plausible && trial.paired_ > paired_) *this = trial;
      if (2 * trial.paired_ > keys.size()) return;
    }
  }
}

std::size_t CopyNames::count_paired(const Names& keys) const {
  return static_cast<std::size_t>(
      std::ranges::count_if(keys, [this](const std::string& key) { return key_in_model(key) != nullptr; }));
}

std::optional<CopyNames::Split> CopyNames::split(std::string_view key) const {
  const std::string& lead = is_online(key) ? online_lead_ : lead_;
  const std::size_t end = has_tails_ ? key.rfind(kTorchtitanTail) : key.size();
  if (!key.starts_with(lead) || end == std::string_view::npos || end < lead.size()) return std::nullopt;
  return Split{key.substr(0, lead.size()), key.substr(lead.size(), end - lead.size()), key.substr(end)};
}

const std::string* CopyNames::key_in_model(std::string_view key) const {
  const std::optional<Split> parts = split(key);
  if (!parts || model_ == nullptr) return nullptr;
  std::string name = model_prefix_ + Unwrapping()(parts->name);
  // ClassyVision calls a buffer `<module>_buffer_<name>`.
  constexpr std::string_view kBuffer = "_buffer_";
  if (const std::size_t at = name.rfind(kBuffer); at != std::string::npos && !model_keys_->contains(name))
    name.replace(at, kBuffer.size(), ".");
  const auto found = model_keys_->find(name);
  return found == model_keys_->end() ? nullptr : &found->second;
}

}  // namespace ckpt
