#include "pytorch/copy_names.hpp"

#include <algorithm>

#include "pytorch/roles.hpp"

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

/// The empty prefix, and then the first few segments that follow `start`.
Names first_segments(const Names& keys, const std::string& start) {
  Names segments = {""};
  for (const std::string& key : keys) {
    const std::size_t dot = key.starts_with(start) ? key.find('.', start.size()) : std::string::npos;
    if (dot == std::string::npos || segments.size() > kMostPrefixes) continue;
    std::string segment = key.substr(start.size(), dot + 1 - start.size());
    if (std::ranges::count(segments, segment) == 0) segments.push_back(std::move(segment));
  }

  return segments;
}

bool has_same_shape(Value one, Value other) {
  return !one.is(Kind::tensor) || !other.is(Kind::tensor) || one.tensor().shape() == other.tensor().shape();
}

/// How strongly the names suggest that the copy belongs to this model: 2 for "G" and "G_ema", 1 if the model
/// has a usual name such as "model", and otherwise 0.
int name_affinity(const Part& copy, const CopyNames& fit) {
  std::string name = fit.model_prefix().empty() ? fit.model()->path
                                                : fit.model_prefix().substr(0, fit.model_prefix().size() - 1);
  name.erase(0, name.rfind('/') + 1);
  if (!name.empty() && copy.path.find(name) != std::string::npos) return 2;
  return name == "model" || name == "state_dict" || name == "model_state_dict" ? 1 : 0;
}

}  // namespace

CopyNames::CopyNames(const Names& keys) {
  const auto any_key = [&](std::string_view start, std::string_view middle = {}) {
    return std::ranges::any_of(keys, [&](const std::string& key) {
      return key.starts_with(start) && key.find(middle) != std::string::npos;
    });
  };
  has_tails_ = any_key("state.", kTorchtitanTail);
  if (any_key("online_model.")) online_lead_ = with_wrappers("online_model.", keys);
  lead_ = with_wrappers(has_tails_ ? "state." : any_key("ema_model.") ? "ema_model." : "", keys);
}

std::vector<CopyNames> CopyNames::best_fits(const Part& copy, std::span<const Part> parts) {
  Tree scratch;
  const Value weights = state_dict_of(scratch, copy);
  const CopyNames alone(keys_of(weights));
  std::vector<CopyNames> fits;
  for (const Part& part : parts) {
    const bool is_model =
        part.role == Role::weights || (part.role == Role::module && !is_named_as_average(part.path));
    if (is_model && part.value.identity() != copy.value.identity())
      std::ranges::move(alone.fits_to(weights, part), std::back_inserter(fits));
  }
  if (fits.empty()) return {alone};
  const auto merit = [&](const CopyNames& fit) {
    return std::tuple(fit.paired_, is_named_as_average(fit.lead_), name_affinity(copy, fit));
  };
  const auto best = merit(std::ranges::max(fits, {}, merit));
  std::erase_if(fits, [&](const CopyNames& fit) { return merit(fit) < best; });
  return fits;
}

std::vector<CopyNames> CopyNames::fits_to(Value copy, const Part& model) const {
  Tree scratch;
  const Value weights = state_dict_of(scratch, model);
  const Names keys = keys_of(copy);
  const Unwrapping bare = Unwrapping::of(keys_of(weights));
  Names bare_names;
  auto by_name = std::make_shared<std::unordered_map<std::string, std::string>>();
  for (const std::string& key : keys_of(weights)) by_name->emplace(bare_names.emplace_back(bare(key)), key);

  std::vector<CopyNames> fits;
  CopyNames fit = *this;
  fit.model_ = &model;
  fit.model_keys_ = std::move(by_name);
  const Names model_prefixes = first_segments(bare_names, "");
  for (const std::string& own_prefix : first_segments(keys, lead_)) {
    for (const std::string& model_prefix : model_prefixes) {
      fit.lead_ = with_wrappers(lead_ + own_prefix, keys);
      fit.model_prefix_ = model_prefix;
      fit.paired_ = static_cast<std::size_t>(std::ranges::count_if(keys, [&](const std::string& key) {
        const std::string* original = fit.key_in_model(key);
        return original != nullptr && has_same_shape(copy.at(key), weights.at(*original));
      }));
      // Cutting off prefixes is the last resort, since any two modules share a few names once enough is cut
      // off.
      if (own_prefix.empty() && model_prefix.empty() && fit.paired_ > 0) return {fit};
      if (3 * fit.paired_ > keys.size()) fits.push_back(fit);
    }
  }
  return fits;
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
