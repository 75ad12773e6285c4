#include "ops/plain_copy.hpp"

#include <algorithm>
#include <map>

#include <fmt/ranges.h>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/renaming.hpp"
#include "pytorch/copy_names.hpp"
#include "pytorch/roles.hpp"
#include "tensor/numbers.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

bool is_one_number(Value value) {
  return !is_tensor_like(value) || (value.is(Kind::tensor) && value.tensor().numel() == 1);
}

/// A few of the tensor's values, by which to recognise tied weights: DCP stores them under each name, with no
/// other sign of the tie. Empty if the values are all equal, since many tensors are initialised that way.
std::string sample_for_ties(const Tensor& tensor) {
  constexpr std::int64_t kSample = 32;
  if (!has_numbers(tensor) || is_complex(tensor.dtype())) return {};
  std::vector<double> numbers;
  const std::int64_t last = std::max<std::int64_t>(0, tensor.numel() - kSample);
  for (const std::int64_t first : {std::int64_t{0}, last / 2, last})
    std::ranges::copy(peek(tensor, first, kSample), std::back_inserter(numbers));
  if (std::ranges::adjacent_find(numbers, std::not_equal_to()) == numbers.end()) return {};
  return fmt::format("{} {}", tensor.shape(), numbers);
}

Remedies take_unchanged(const Part& copy) {
  return {{Action::choose_subtree, "instead of asking for the EMA weights, to take that entry as it is",
           copy.path}};
}

class CopyUnwrapper {
 public:
  CopyUnwrapper(Checkpoint& checkpoint, const Part& copy, std::span<const Part> parts)
      : checkpoint_(checkpoint),
        copy_(copy),
        fits_(CopyNames::best_fits(copy, parts)),
        names_(fits_.front()),
        saved_(state_dict_of(checkpoint.tree, copy)) {
    if (names_.model() == nullptr) return;
    model_ = state_dict_of(checkpoint.tree, *names_.model());
    bare_ = Unwrapping::of(keys_of(model_));
  }

  [[nodiscard]] bool has_model() const { return names_.model() != nullptr; }

  Value run(bool must_fit) {
    const Value plain = saved_.dict().ordered ? checkpoint_.tree.ordered_dict() : checkpoint_.tree.dict();
    plain.dict().attributes = saved_.dict().attributes;
    Names bookkeeping;
    for (const auto& [key, value] : saved_.dict()) {
      if (names_.is_online(key.text())) continue;
      if (is_weight(key.text(), value, must_fit)) {
        plain.dict().set(key, value);
      } else {
        bookkeeping.push_back(key.text());
      }
    }
    if (!bookkeeping.empty())
      checkpoint_.note("left out the EMA's bookkeeping entries, which are not weights: " +
                       list_some(bookkeeping));
    const Part part{.path = copy_.path, .value = plain};
    const Rule rule = [this](std::string_view key) { return plain_name(key); };
    carry_out(checkpoint_, {{part, keys_of(plain), rule}});
    if (has_model()) fill_from_model(plain.dict());
    if (const std::string& prefix = names_.model_prefix(); !prefix.empty())
      checkpoint_.note(
          fmt::format("the EMA weights are those of the submodule {}*, so the result has only that module, "
                      "under its own names",
                      prefix));
    return plain;
  }

 private:
  bool is_weight(const std::string& key, Value value, bool must_fit) {
    if (const std::string* original = names_.key_in_model(key)) {
      if (const auto [first, is_new] = averaged_.try_emplace(*original, key); !is_new)
        ambiguous({{Action::choose_subtree,
                    "instead of asking for the EMA weights, keep only one average's keys with a glob, and "
                    "then rename those keys",
                    copy_.path}},
                  "{} holds several averages of the same weights, such as \"{}\" and \"{}\"",
                  path_text(copy_.path), first->second, key);
      return true;
    }
    const bool is_unknown = has_model() || !names_.split(key);
    if (is_unknown && is_one_number(value)) return false;
    if (is_unknown && must_fit)
      ambiguous(take_unchanged(copy_),
                "the averaged (EMA) weights at {} have the key \"{}\", which the model lacks",
                path_text(copy_.path), key);
    return true;
  }

  /// The name that a key of the model gets in the result, or nullopt if the key is outside the submodule that
  /// was averaged.
  [[nodiscard]] std::optional<std::string> own_name(const std::string& model_key) const {
    const std::string name = bare_(model_key);
    return name.starts_with(names_.model_prefix()) ? std::optional(name.substr(names_.model_prefix().size()))
                                                   : std::nullopt;
  }

  [[nodiscard]] std::string plain_name(std::string_view key) const {
    if (const std::string* original = names_.key_in_model(key)) return *own_name(*original);
    const std::optional<CopyNames::Split> parts = names_.split(key);
    return parts && !names_.is_online(key) ? Unwrapping()(parts->name) : std::string(key);
  }

  /// The averaged value of the weight that the model's `entry` is tied to, or null if there is none.
  const Value* average_of_twin(Value entry) {
    if (!entry.is(Kind::tensor)) return nullptr;
    const Tensor& tensor = entry.tensor();
    const std::string sample = sample_for_ties(tensor);
    for (const auto& [original, key] : averaged_) {
      const Value other = model_.at(original);
      if (!other.is(Kind::tensor) || other.tensor().shape() != tensor.shape()) continue;
      const auto [known, is_new] = samples_.try_emplace(original);
      if (is_new) known->second = sample_for_ties(other.tensor());
      if (tensor.is_tied_to(other.tensor()) || (!sample.empty() && sample == known->second))
        return saved_.dict().find(key);
    }
    return nullptr;
  }

  [[nodiscard]] Names model_paths() const {
    Names paths;
    for (const CopyNames& fit : fits_) {
      std::string path = path_text(fit.model()->path);
      if (std::ranges::count(paths, path) == 0) paths.push_back(std::move(path));
    }
    return paths;
  }

  /// Trainers that average only parameters leave out buffers, frozen weights and the second key of tied
  /// weights.
  void fill_from_model(Dict& plain) {
    Dict whole;
    Names taken;
    for (const auto& [key, value] : model_.dict()) {
      const std::optional<std::string> name = own_name(key.text());
      if (!name) continue;
      const Value* averaged = plain.find(*name);
      if (averaged == nullptr && fits_.size() > 1)
        ambiguous({{Action::exclude, "as a separate step, to drop the other models"}},
                  "the averaged (EMA) weights at {} lack \"{}\", and it is not clear from which of the "
                  "models ({}) to take it",
                  path_text(copy_.path), *name, list_some(model_paths()));
      if (averaged == nullptr) averaged = average_of_twin(value);
      if (averaged == nullptr) taken.push_back(*name);
      whole.set(checkpoint_.tree.string(*name), averaged != nullptr ? *averaged : value);
    }
    for (const auto& [key, value] : plain) whole.set(key, value);
    if (whole.size() > plain.size()) plain.assign({whole.begin(), whole.end()});
    if (!taken.empty())
      checkpoint_.note("the EMA weights lack these entries, so they were copied from the model: " +
                       list_some(taken));
  }

  Checkpoint& checkpoint_;
  const Part& copy_;
  std::vector<CopyNames> fits_;
  const CopyNames& names_;
  Value saved_;
  Value model_;
  Unwrapping bare_;
  std::map<std::string, std::string> averaged_;  // the copy's key for each of the model's
  std::map<std::string, std::string> samples_;   // by the model's key
};

}  // namespace

Value plain_copy(Checkpoint& checkpoint, const Part& copy, std::span<const Part> parts, bool must_fit) {
  CopyUnwrapper unwrapper(checkpoint, copy, parts);
  // An AveragedModel is recognised by its counter, even if its keys match no model in the checkpoint.
  const bool is_self_evident = copy.role == Role::module || has_average_counter(copy.value);
  if (must_fit && !is_self_evident && !unwrapper.has_model() &&
      std::ranges::count(parts, Role::weights, &Part::role) > 0)
    ambiguous(take_unchanged(copy),
              "the keys of {} are not those of the model in the checkpoint, so that entry may not hold its "
              "EMA weights",
              path_text(copy.path));
  return unwrapper.run(must_fit);
}

}  // namespace ckpt
