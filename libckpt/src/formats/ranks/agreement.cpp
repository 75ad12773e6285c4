#include "formats/ranks/agreement.hpp"

#include <algorithm>
#include <array>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/folder.hpp"
#include "pytorch/roles.hpp"
#include "tensor/lost.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

constexpr auto kCounters = std::to_array<std::string_view>(
    {"epoch", "step", "global_step", "global_steps", "iter", "iteration", "num_updates"});

/// A training script that shards a tensor by hand tends to say so in its name.
bool is_named_like_a_slice(std::string_view path) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"param", "params", "shard", "shards", "flat", "partition", "master", "ema"});
  return mentions(path, kWords);
}

template <typename Visit>
void for_each_sample(const Tensor& tensor, const Visit& visit) {
  if (!tensor.has_data() || tensor.numel() == 0) return;
  const std::int64_t count = std::min<std::int64_t>(tensor.numel(), 8);
  for (const std::int64_t first : {std::int64_t{0}, (tensor.numel() - count) / 2, tensor.numel() - count})
    visit(first, count);
}

}  // namespace

bool is_surely_a_parameter(std::string_view path, DType dtype, const Shape& shape) {
  const std::string_view last = path.substr(path.find_last_of("./") + 1);
  if (last.find("weight") != std::string_view::npos || last.find("bias") != std::string_view::npos)
    return true;
  return is_floating_point(dtype) && (shape.size() > 1 || (!shape.empty() && is_named_like_a_slice(path)));
}

bool is_batch_statistic(std::string_view key) {
  return key.ends_with("running_mean") || key.ends_with("running_var") ||
         key.ends_with("num_batches_tracked");
}

void doubt_tensor_by_rank(std::string_view path, Checkpoint& out) {
  add_doubt(
      out, Doubt::Kind::partial,
      fmt::format("tensor \"{}\" differs from rank to rank, and the files do not say how the ranks' parts "
                  "fit together, so only rank 0's part would be kept; save the tensor as a DTensor",
                  path));
}

void warn_of_values_by_rank(const Names& paths, Checkpoint& out) {
  if (!paths.empty())
    out.warn(fmt::format(
        "each rank saved its own values for {}; the result has rank 0's values, as a DDP checkpoint would",
        list_some(paths)));
}

std::string sample_of(const Tensor& tensor) {
  std::string sample;
  for_each_sample(tensor, [&](std::int64_t first, std::int64_t count) {
    std::string elements(static_cast<std::size_t>(count) * element_size(tensor.dtype()), '\0');
    tensor.read(first, writable_bytes_of(elements));
    sample += elements;
  });
  return sample;
}

Sample sample_unless_lost(const Tensor& tensor) {
  return is_lost(tensor) ? Sample() : sample_of(tensor);
}

void announce_samples(const Checkpoint& file) {
  if (!file.provenance->file->has_latency()) return;
  for (const NamedTensor& named : list_tensors(file.root)) {
    for_each_sample(named.tensor, [&](std::int64_t first, std::int64_t count) {
      named.tensor.source().will_read(first, count);
    });
  }
}

Fingerprint::Fingerprint(const Checkpoint& file, bool sliced) : file_(file.origin.name) {
  for (const std::string_view name : kCounters) {
    if (const Value counter = file.root.get(name); counter.is(Kind::integer))
      counters_.emplace(name, repr(counter));
  }
  for (const auto& [path, tensor] : loose_tensors(file.root)) {
    if (!tensor.shape().empty()) loose_samples_.emplace(path, sample_unless_lost(tensor));
  }
  for (const Part& part : find_parts(file.root)) {
    if (part.role == Role::optimizer) optimizers_.insert(part.path);
    if (!part.is_state_dict()) continue;
    Entries& entries = state_dicts_[part.path];
    for (const auto& [key, value] : part.value.dict()) {
      Entry& entry = entries[key.text()];
      if (!value.is(Kind::tensor)) continue;
      const Tensor& tensor = value.tensor();
      entry.layout = fmt::format("{} {}", dtype_name(tensor.dtype()), shape_text(tensor.shape()));
      entry.is_parameter = is_surely_a_parameter(key.text(), tensor.dtype(), tensor.shape());
      if (!sliced && !is_batch_statistic(key.text())) entry.sample = sample_unless_lost(tensor);
    }
  }
}

Names Fingerprint::require_like(const Fingerprint& first) const {
  for (const auto& [name, count] : counters_) {
    const auto other = first.counters_.find(name);
    if (other != first.counters_.end() && other->second != count) {
      fail_mixed(file_, fmt::format("\"{}\" is {} in this file, but {} has {}", name, count, first.file_,
                                    other->second));
    }
  }

  Names differing;
  for (const auto& [path, sample] : loose_samples_) {
    const auto other = first.loose_samples_.find(path);
    if (other == first.loose_samples_.end() || !may_be_equal(other->second, sample))
      differing.push_back(path);
  }
  for (const std::string& path : optimizers_) {
    if (!first.optimizers_.contains(path))
      fail_mixed(file_, fmt::format("this file has an optimizer at {}, but {} has none", path_text(path),
                                    first.file_));
  }
  // A rank may lack a model that rank 0 has: scripts often save it once.
  for (const auto& [path, entries] : state_dicts_) {
    const auto other = first.state_dicts_.find(path);
    if (other == first.state_dicts_.end()) {
      fail_mixed(file_,
                 fmt::format("this file has weights at {}, but {} has none", path_text(path), first.file_));
    }
    compare_entries(path, entries, other->second, first.file_, differing);
  }
  return differing;
}

void Fingerprint::compare_entries(const std::string& path, const Entries& own, const Entries& first,
                                  const std::string& first_file, Names& differing) const {
  const auto refuse = [&](const std::string& key, std::string_view difference) {
    fail(ErrorKind::unsupported, file_,
         "tensor \"{}\" {} {}; either the files are from different steps or runs, or the model was split "
         "(tensor, pipeline or expert parallelism) and the files do not record along which axes",
         join_path(path, key), difference, first_file);
  };
  for (const auto& [key, entry] : first) {
    if (!own.contains(key)) refuse(key, "is missing from this file, but present in");
  }
  for (const auto& [key, entry] : own) {
    const auto other = first.find(key);
    if (other == first.end()) refuse(key, "is in this file, but missing from");
    if (entry.layout != other->second.layout)
      refuse(key, fmt::format("is {} in this file, but {} in", entry.layout, other->second.layout));
    if (may_be_equal(entry.sample, other->second.sample)) continue;
    if (entry.is_parameter) refuse(key, "has different values in this file than in");
    differing.push_back(join_path(path, key));
  }
}

}  // namespace ckpt
