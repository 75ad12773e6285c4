#include "ckpt/check.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "io/fail.hpp"
#include "model/globals.hpp"
#include "model/numbers.hpp"
#include "model/soundness.hpp"
#include "model/tiles.hpp"
#include "ops/non_finite.hpp"
#include "ops/optimizer_fit.hpp"

namespace ckpt {
namespace {

void check_tensors(const Checkpoint& checkpoint, const std::vector<Part>& parts, const CheckOptions& options,
                   CheckReport& report) {
  std::vector<NamedTensor> tensors = list_tensors(checkpoint.root);
  std::erase_if(tensors, [](const NamedTensor& named) { return !named.tensor.has_data(); });
  std::mutex mutex;
  std::vector<NonFinite> counts(tensors.size());
  const std::vector<std::string> damage = find_damage(
      tensors, checkpoint.origin.name, options.run, [&](const Tile& tile, std::span<const std::byte> bytes) {
        const NonFinite found = count_non_finite(tensors[tile.tensor].tensor.dtype(), bytes);
        const std::scoped_lock lock(mutex);
        counts[tile.tensor].nans += found.nans;
        counts[tile.tensor].infinities += found.infinities;
      });
  report.tensors = tensors.size();
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const auto& [path, tensor] = tensors[index];
    if (!damage[index].empty()) {
      report.findings.push_back({Finding::Kind::damage, true, path, damage[index]});
      continue;
    }
    if (!is_covered_by_checksums(tensor)) ++report.tensors_without_checksum;
    const NonFinite numbers = counts[index];
    if (numbers.nans + numbers.infinities == 0) continue;
    const bool in_part = std::ranges::any_of(
        parts, [&path](const Part& part) { return part.path.empty() || path.starts_with(part.path + '/'); });
    report.findings.push_back(
        {Finding::Kind::non_finite, in_part && !options.allow_non_finite, path,
         fmt::format("{} NaN and {} infinite among {}", numbers.nans, numbers.infinities,
                     counted(static_cast<std::uint64_t>(tensor.numel()) * numbers_per_element(tensor.dtype()),
                             "value"))});
  }
}

void check_classes(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report) {
  const Origin& origin = checkpoint.origin;
  // A call runs as it is read, whether or not its result ends up in the checkpoint.
  std::set<std::string> names(origin.classes.begin(), origin.classes.end());
  // ShardedTensor names a class of its own through getattr.
  if (origin.format == Format::rank_files &&
      names.contains("torch.distributed._shard.sharded_tensor.api.ShardedTensor")) {
    names.erase("builtins.getattr");
  }
  // Shards and TorchScript have loaders of their own. For them, what counts is the tree that they give.
  if (origin.format != Format::torch_zip && origin.format != Format::torch_legacy) {
    std::erase_if(names, std::not_fn(is_dangerous_global));
  }
  std::ranges::move(refused_globals(checkpoint.root), std::inserter(names, names.end()));
  if (const int protocol = origin.pickle_protocol.value_or(2); protocol < 2 || protocol > 3) {
    report.findings.push_back({Finding::Kind::unknown_class, options.strict,
                               fmt::format("pickle protocol {}", protocol),
                               "weights_only=True refuses it; `ckpt convert` writes one that it takes"});
  }
  for (const std::string& name : names) {
    if (is_dangerous_global(name)) {
      report.findings.push_back({Finding::Kind::runs_code, true, name,
                                 "can run code or reach files; do not load this with weights_only=False"});
    } else if (!is_allowed_global(name)) {
      report.findings.push_back(
          {Finding::Kind::unknown_class, options.strict, name,
           "weights_only=True refuses it; `ckpt convert --safe` writes a file without it"});
    }
  }
}

}  // namespace

std::string_view finding_name(Finding::Kind kind) {
  switch (kind) {
    case Finding::Kind::damage: return "damage";
    case Finding::Kind::non_finite: return "non-finite";
    case Finding::Kind::optimizer: return "optimizer";
    case Finding::Kind::runs_code: return "runs-code";
    case Finding::Kind::unknown_class: return "unknown-class";
  }
  return "unknown";
}

bool CheckReport::passed() const {
  return std::ranges::none_of(findings, &Finding::fails);
}

CheckReport check(const Checkpoint& checkpoint, const CheckOptions& options) {
  return in_file(checkpoint.origin.name, [&] {
    CheckReport report;
    const std::vector<Part> parts = find_parts(checkpoint.root);
    check_tensors(checkpoint, parts, options, report);
    for (const Misfit& misfit : check_optimizer_fit(checkpoint.root))
      report.findings.push_back({Finding::Kind::optimizer, misfit.is_certain, misfit.path, misfit.text});
    check_classes(checkpoint, options, report);
    return report;
  });
}

}  // namespace ckpt
