// docs/weights-digest.md specifies this. Users store the digests: any change needs a new scheme name.
#include "ckpt/digest.hpp"

#include <algorithm>

#include "ckpt/walk.hpp"

#include "codecs/sha256.hpp"
#include "io/fail.hpp"
#include "model/checksums.hpp"
#include "model/names.hpp"
#include "model/roles.hpp"
#include "model/tiles.hpp"
#include "model/weight_kinds.hpp"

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

/// (scheme, scale, zero_point[, axis]), where the two are numbers or tensors.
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
            "tensor \"{}\" is sparse, nested, distributed or on the meta device, and has no weights digest",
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
    unsupported("without their wrappers, two keys are both \"{}\"", twin->name);
  }
  return entries;
}

std::vector<Sha256::Digest> digest_tensors(std::span<const NamedTensor> tensors, Executor& executor) {
  const auto started = [&](std::size_t index) {
    Sha256 hash;
    hash.add(bytes_of(tensor_header(tensors[index].tensor)));
    return hash;
  };
  std::vector<Sha256::Digest> digests(tensors.size());
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].tensor.numel() == 0) digests[index] = started(index).finish();
  }
  Sha256 current;
  scan(
      executor, tensors,
      [](const Tile& /*tile*/, std::span<const std::byte> bytes) {
        std::vector<Sha256::Digest> leaves;
        for (std::size_t start = 0; start < bytes.size(); start += kLeafSize) {
          leaves.push_back(
              Sha256().add(bytes.subspan(start, std::min(kLeafSize, bytes.size() - start))).finish());
        }
        return leaves;
      },
      [&](const Tile& tile, const std::vector<Sha256::Digest>& leaves) {
        if (tile.first == 0) current = started(tile.tensor);
        current.add(std::as_bytes(std::span(leaves)));
        if (tile.first + tile.count == tensors[tile.tensor].tensor.numel())
          digests[tile.tensor] = current.finish();
      });
  verify_checksums(executor, tensors);
  return digests;
}

/// The scheme would count these as weights, and a digest never changes its value.
void require_no_training_state(Value state_dict) {
  for (const auto& [key, value] : state_dict.dict()) {
    if (is_training_state_key(key.text()) && !list_tensors(value).empty())
      unsupported(
          "training state such as \"{}\" stands among its weights, and would count towards their digest; "
          "hash what `ckpt convert --weights-only` writes",
          key.text());
  }
}

WeightsDigest digest_part(const Part& part, Executor& executor) {
  Tree scratch;
  const Value weights = state_dict_of(scratch, part);
  require_readable_weights(weights, "a digest would leave them out");
  if (part.is_state_dict()) require_no_training_state(part.value);
  const std::vector<NamedTensor> entries = entries_of(weights);
  const std::vector<std::size_t> firsts = first_of_ties(entries);
  std::vector<NamedTensor> distinct;
  std::vector<std::size_t> position(entries.size());
  for (std::size_t index = 0; index < entries.size(); ++index) {
    position[index] = firsts[index] == index ? distinct.size() : position[firsts[index]];
    if (firsts[index] == index) distinct.push_back(entries[index]);
  }
  const std::vector<Sha256::Digest> digests = digest_tensors(distinct, executor);

  WeightsDigest result{.path = part.path, .role = part.role};
  std::string text;
  append_text(text, kWeightsDigestScheme);
  append<std::uint64_t>(text, entries.size());
  Sha256 whole;
  whole.add(bytes_of(text));
  for (std::size_t index = 0; index < entries.size(); ++index) {
    text.clear();
    append_text(text, entries[index].name);
    whole.add(bytes_of(text)).add(digests[position[index]]);
    result.tensors.push_back({entries[index].name, hex(digests[position[index]])});
  }
  result.digest = hex(whole.finish());
  return result;
}

}  // namespace

std::vector<WeightsDigest> digest_weights(const Checkpoint& checkpoint, const RunOptions& run) {
  return in_file(checkpoint.origin.name, [&] {
    Executor executor(run);
    std::vector<WeightsDigest> digests;
    for (const Part& part : require_weights(checkpoint.root)) digests.push_back(digest_part(part, executor));
    return digests;
  });
}

}  // namespace ckpt
