#include "ckpt/check.hpp"

#include <algorithm>
#include <set>

#include "ckpt/walk.hpp"

#include "io/fail.hpp"
#include "model/globals.hpp"
#include "ops/optimizer_fit.hpp"
#include "workflows/check_bytes.hpp"

namespace ckpt {
namespace {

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
    check_tensors(checkpoint, list_tensors(checkpoint.root), {}, options, report);
    for (const Misfit& misfit : check_optimizer_fit(checkpoint.root))
      report.findings.push_back({Finding::Kind::optimizer, misfit.is_certain, misfit.path, misfit.text});
    check_classes(checkpoint, options, report);
    if (!options.only_the_tree) check_all_else(checkpoint, options, report);
    return report;
  });
}

}  // namespace ckpt
