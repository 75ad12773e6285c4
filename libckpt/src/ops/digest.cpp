// docs/weights-digest.md specifies this. Users store the digests: any change needs a new scheme name.
#include "ops/digest.hpp"

#include <algorithm>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "codecs/sha256.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/weight_kinds.hpp"
#include "stream/checksums.hpp"
#include "stream/tiles.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kLeafSize = 256 * kKiB;
static_assert(kBlockSize % kLeafSize == 0, "a tile must hold whole leaves");

void append_text(std::string& out, std::string_view text) {
  append<std::uint64_t>(out, text.size());
  out += text;
}

std::string tensor_header(const Tensor& tensor) {
  std::string header;
  append_text(header, dtype_name(tensor.dtype()));
  append<std::uint64_t>(header, tensor.shape().size());
  for (const std::int64_t size : tensor.shape()) append<std::uint64_t>(header, size);
  return header;
}

template <typename Number>
Tensor scalar_tensor(DType dtype, Number number) {
  std::string bytes(sizeof number, '\0');
  store(bytes.data(), number);
  return Tensor::from_bytes(dtype, {}, std::move(bytes));
}

/// The quantizer is (scheme, scale, zero_point[, axis]). The scale and the zero point are numbers or tensors.
void add_quantizer(const std::string& name, Value quantizer, std::vector<NamedTensor>& entries) {
  constexpr auto kFields = std::to_array<std::string_view>({"scale", "zero_point", "axis"});
  for (std::size_t index = 1; index < std::min(quantizer.items().size(), kFields.size() + 1); ++index) {
    const Value field = quantizer.at(index);
    entries.push_back({join_path(name, kFields.at(index - 1)),
                       field.is(Kind::tensor) ? field.tensor()
                       : index == 1           ? scalar_tensor(DType::float64, field.as_real())
                                              : scalar_tensor(DType::int64, field.as_integer())});
  }
}

std::vector<NamedTensor> entries_of(Value weights) {
  const Unwrapping bare = Unwrapping::of(keys_of(weights));
  std::vector<NamedTensor> entries;
  for (const auto& [key, value] : weights.dict()) {
    const std::string bare_key = bare(key.text());
    walk(value, [&](const Visit& at) {
      if (!is_tensor_like(at.value)) return at.value.is_sequence() || at.value.mapping() != nullptr;
      if (at.internal) return false;
      const std::string name = at.path.empty() ? bare_key : join_path(bare_key, at.path);
      if (!at.value.is(Kind::tensor) || !at.value.tensor().has_data()) {
        unsupported(
            "tensor \"{}\" is sparse, nested, distributed or on the meta device, so no weights digest can be "
            "computed",
            name);
      }
      entries.push_back({name, at.value.tensor()});
      if (const Value quantizer = at.value.tensor_object().quantizer; !quantizer.is_none())
        add_quantizer(name, quantizer, entries);
      return false;
    });
  }
  std::ranges::sort(entries, {}, &NamedTensor::name);
  if (const auto twin = std::ranges::adjacent_find(entries, {}, &NamedTensor::name); twin != entries.end()) {
    unsupported(
        "two keys both become \"{}\" when their wrappers are removed, so no weights digest can be computed",
        twin->name);
  }
  return entries;
}

/// The digest's scheme would count training state as weights. Skipping it here would change digests that
/// users have stored.
void require_no_training_state(Value state_dict) {
  for (const auto& [key, value] : state_dict.dict()) {
    if (is_training_state_key(key.text()) && !list_tensors(value).empty())
      // Action::weights_only is no remedy here: for hashing, it means asking for this very digest.
      unsupported(
          "the state dict mixes the weights with training state such as \"{}\", which would count towards "
          "the weights digest; convert the checkpoint to a file that holds only its weights, and hash that "
          "file",
          key.text());
  }
}

}  // namespace

WeightsHasher::WeightsHasher(const Part& part) : part_(part) {
  Tree scratch;
  const Value weights = state_dict_of(scratch, part);
  require_readable_weights(weights, "no weights digest can be computed");
  if (part.is_state_dict()) require_no_training_state(part.value);
  entries_ = entries_of(weights);
  const std::vector<std::size_t> firsts = first_of_ties(entries_);
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    positions_.push_back(firsts[index] == index ? distinct_.size() : positions_[firsts[index]]);
    if (firsts[index] == index) distinct_.push_back(entries_[index]);
  }
  digests_.resize(distinct_.size());
  for (std::size_t index = 0; index < distinct_.size(); ++index) {
    if (distinct_[index].tensor.numel() == 0) digests_[index] = started(index).finish();
  }
}

Sha256 WeightsHasher::started(std::size_t tensor) const {
  Sha256 hash;
  hash.add(bytes_of(tensor_header(distinct_[tensor].tensor)));
  return hash;
}

WeightsHasher::Leaves WeightsHasher::leaves_of(std::span<const std::byte> tile) {
  Leaves leaves;
  for (std::size_t start = 0; start < tile.size(); start += kLeafSize)
    leaves.push_back(Sha256().add(tile.subspan(start, std::min(kLeafSize, tile.size() - start))).finish());
  return leaves;
}

void WeightsHasher::add(const Tile& tile, const Leaves& leaves) {
  if (tile.first == 0) current_ = started(tile.tensor);
  current_.add(std::as_bytes(std::span(leaves)));
  if (tile.first + tile.count == distinct_[tile.tensor].tensor.numel())
    digests_[tile.tensor] = current_.finish();
}

WeightsDigest WeightsHasher::finish() const {
  WeightsDigest result{.path = part_.path, .role = part_.role};
  std::string text;
  append_text(text, kWeightsDigestScheme);
  append<std::uint64_t>(text, entries_.size());
  Sha256 whole;
  whole.add(bytes_of(text));
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    const Sha256::Digest& digest = digests_[positions_[index]];
    text.clear();
    append_text(text, entries_[index].name);
    whole.add(bytes_of(text)).add(digest);
    result.tensors.push_back({entries_[index].name, hex(digest)});
  }
  result.digest = hex(whole.finish());
  return result;
}

std::vector<WeightsDigest> digest_weights(const Checkpoint& checkpoint, const RunOptions& run) {
  return in_file(checkpoint.origin.name, [&] {
    Executor executor(run);
    std::vector<WeightsDigest> digests;
    for (const Part& part : require_weights(checkpoint.root)) {
      WeightsHasher hasher(part);
      scan(
          executor, hasher.tensors(),
          [](const Tile& /*tile*/, std::span<const std::byte> bytes) {
            return WeightsHasher::leaves_of(bytes);
          },
          [&](const Tile& tile, const WeightsHasher::Leaves& leaves) { hasher.add(tile, leaves); });
      verify_checksums(executor, hasher.tensors());
      digests.push_back(hasher.finish());
    }
    return digests;
  });
}

}  // namespace ckpt
