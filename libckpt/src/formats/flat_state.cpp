#include "formats/flat_state.hpp"

#include <algorithm>
#include <array>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/folder.hpp"
#include "pytorch/optimizer_state.hpp"
#include "tensor/buffered.hpp"
#include "tensor/lost.hpp"
#include "tensor/numbers.hpp"
#include "tensor/pieces.hpp"
#include "tree/scalar.hpp"

namespace ckpt {
namespace {

std::string scalar_text(Value value) {
  const std::optional<double> number = scalar_of(value);
  return number ? fmt::format("{}", *number) : repr(value);
}

bool is_lost_tensor(Value value) {
  return value.is(Kind::tensor) && is_lost(value.tensor());
}

/// The first rank whose entry is not lost, or else rank 0.
std::size_t first_with_intact(const PerRank& dicts, std::string_view key) {
  for (std::size_t rank = 0; rank < dicts.values.size(); ++rank) {
    if (!is_lost_tensor(dicts.values[rank].get(key))) return rank;
  }
  return 0;
}

Remedies remedies_without_optimizer() {
  return {{Action::weights_only, "to skip the optimizer state"}};
}

/// For a number that the optimizer computes from a rank's own partition, as Prodigy does its step size.
void require_one_value(const PerRank& dicts, std::string_view key) {
  if (!damage_in([&] { require_same_entry(dicts, key); }).empty())
    unsupported(
        remedies_without_optimizer(),
        "each rank's optimizer has its own value for \"{}\", so the ranks' states cannot be joined into one",
        key);
}

}  // namespace

PerRank PerRank::map(const std::function<Value(Value)>& select) const {
  PerRank result{.files = files};
  for (std::size_t rank = 0; rank < values.size(); ++rank) {
    result.values.push_back(in_file(files[rank], [&] { return select(values[rank]); }));
  }
  return result;
}

PerRank PerRank::at(std::string_view key) const {
  return map([key](Value value) { return value.at(key); });
}

PerRank PerRank::at(std::size_t index) const {
  return map([index](Value value) { return value.at(index); });
}

FlatParts parts_of(const PerRank& tensors) {
  auto parts = std::make_shared<std::vector<Tensor>>();
  // With many ranks, a parameter consists of many small pieces, so reads are buffered. The window is small
  // because the master weights and both moments are read at the same time.
  constexpr std::size_t kFewRanks = 16;
  const std::size_t ranks = tensors.values.size();
  const std::size_t window =
      std::bit_floor(std::clamp(16 * kMiB / std::max(ranks, kFewRanks), 4 * kKiB, 64 * kKiB));
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const Tensor& part =
        in_file(tensors.files[rank], [&]() -> const Tensor& { return tensors.values[rank].tensor(); });
    // A window could reach from the intact elements of a truncated part into the lost ones.
    parts->push_back(ranks > kFewRanks && !is_lost(part) ? buffered(part, window) : part);
  }
  return parts;
}

Tensor striped_or_lost(const FlatParts& parts, Stripes stripes, const Shape& shape) {
  Tensor whole = striped(parts, stripes, shape);
  std::string element(element_size(whole.dtype()), '\0');
  // A part loses its end, so the last element that the tensor takes from it decides.
  for (std::int64_t end = stripes.skip + whole.numel(); end > stripes.skip;) {
    const std::int64_t inside = (end - 1) % stripes.length;
    const Tensor& part = (*parts)[static_cast<std::size_t>((end - 1) / stripes.length)];
    const std::string loss =
        is_lost(part) ? damage_in([&] { part.read(stripes.offset + inside, writable_bytes_of(element)); })
                      : "";
    if (!loss.empty()) return lost_tensor(whole.dtype(), shape, loss);
    end -= inside + 1;
  }
  return whole;
}

void require_sizes(const PerRank& tensors, const SizeBounds& bounds) {
  const FlatParts parts = parts_of(tensors);
  for (std::size_t rank = 0; rank < parts->size(); ++rank) {
    const auto [fewest, most] = bounds(static_cast<std::int64_t>(rank));
    const std::int64_t size = (*parts)[rank].numel();
    if (size >= fewest && size <= most) continue;
    fail(ErrorKind::corrupt, tensors.files[rank],
         "this rank's flat partition has {} elements, but {} were expected, so the file is from another run "
         "or does not hold a plain slice",
         size, size < fewest ? fewest : most);
  }
}

FlatState::FlatState(const PerRank& states, const std::function<void(const PerRank&)>& check) {
  const auto size_of = [](Value state) { return state.is_none() ? 0 : state.dict().size(); };
  const Value first = states.values.front();
  for (std::size_t rank = 1; rank < states.values.size(); ++rank) {
    if (size_of(states.values[rank]) != size_of(first)) {
      fail_mixed(states.files[rank],
                 fmt::format("the optimizer state in this file has different entries than in {}",
                             states.files.front()));
    }
  }
  if (first.is_none()) return;
  for (const auto& [key, value] : first.dict()) {
    Entry& entry = entries_.emplace_back(Entry{.key = key, .scalar = value});
    if (value.is(Kind::tensor) && !value.tensor().shape().empty() && !key.is_string("step")) {
      const PerRank column = states.at(key.text());
      const std::string misfit = damage_in([&] { check(column); });
      // The master weights in these files fit, so it is the optimizer that keeps something else, as 8-bit
      // Adam does.
      if (!misfit.empty() && !is_moment_name(key.text()))
        unsupported(remedies_without_optimizer(),
                    "the optimizer state \"{}\" does not have one value for each element of the parameters, "
                    "so it cannot be split by parameter",
                    key.text());
      if (!misfit.empty()) in_tensor(key.text(), [&] { check(column); });
      entry.parts = parts_of(column);
      has_losses_ = has_losses_ || std::ranges::any_of(column.values, is_lost_tensor);
      continue;
    }
    if (!value.is(Kind::tensor) && !list_tensors(value).empty()) {
      unsupported(remedies_without_optimizer(),
                  "the optimizer state \"{}\" holds tensors that cannot be split by parameter", key.text());
    }
    key.is_string("step") ? require_same_entry(states, "step") : require_one_value(states, key.text());
    entry.scalar = states.values[first_with_intact(states, key.text())].get(key.text());
    has_losses_ = has_losses_ || is_lost_tensor(entry.scalar);
  }
}

std::string FlatState::loss_in(Stripes stripes, const Shape& shape) const {
  for (const Entry& entry : entries_) {
    if (!entry.parts && !entry.scalar.is(Kind::tensor)) continue;
    std::string loss =
        why_lost(entry.parts ? striped_or_lost(entry.parts, stripes, shape) : entry.scalar.tensor());
    if (!loss.empty()) return loss;
  }
  return {};
}

Value FlatState::share(Tree& tree, Stripes stripes, const Shape& shape) const {
  if (entries_.empty()) return {};
  const Value state = tree.dict();
  const std::string loss = has_losses_ ? loss_in(stripes, shape) : "";
  for (const Entry& entry : entries_) {
    if (!loss.empty() && entry.scalar.is(Kind::tensor)) {
      const Tensor& like = entry.scalar.tensor();
      tree.set(state, entry.key.text(),
               tree.tensor(lost_tensor(like.dtype(), entry.parts ? shape : like.shape(), loss)));
      continue;
    }
    tree.set(state, entry.key.text(),
             entry.parts ? tree.tensor(striped(entry.parts, stripes, shape)) : own_copy(tree, entry.scalar));
  }
  return state;
}

void require_same_entry(const PerRank& dicts, std::string_view key) {
  const std::size_t start = first_with_intact(dicts, key);
  const std::string first = scalar_text(dicts.values[start].get(key));
  for (std::size_t rank = start + 1; rank < dicts.values.size(); ++rank) {
    if (is_lost_tensor(dicts.values[rank].get(key))) continue;
    if (const std::string other = scalar_text(dicts.values[rank].get(key)); other != first) {
      fail_mixed(dicts.files[rank], fmt::format("\"{}\" is {} in this file, but {} has {}", key, other,
                                                dicts.files[start], first));
    }
  }
}

void require_same_settings(const PerRank& groups, bool must_rebuild) {
  constexpr auto kGivenByUser = std::to_array<std::string_view>(
      {"lr", "initial_lr", "eps", "weight_decay", "momentum", "dampening", "alpha"});
  for (const auto& [key, value] : groups.values.front().dict()) {
    // An idle rank's group may never have been stepped, and FusedAdam counts steps here.
    if (!key.is(Kind::string) || !scalar_of(value) || key.is_string("step")) continue;
    if (std::ranges::count(kGivenByUser, key.text()) > 0) {
      require_same_entry(groups, key.text());
    } else if (must_rebuild) {
      require_one_value(groups, key.text());
    }
  }
}

}  // namespace ckpt
