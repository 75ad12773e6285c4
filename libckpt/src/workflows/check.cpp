#include "workflows/check.hpp"

#include <algorithm>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/table.hpp"
#include "ops/likeness.hpp"
#include "ops/optimizer_fit.hpp"
#include "pytorch/globals.hpp"
#include "pytorch/roles.hpp"
#include "tree/provenance.hpp"
#include "workflows/check_bytes.hpp"

namespace ckpt {
namespace {

void check_likeness(const Checkpoint& checkpoint, const Checkpoint& model, CheckReport& report) {
  Tree scratch;
  const Part weights = choose_weights(checkpoint.root);
  // load_state_dict() refuses an `epoch` among the weights too.
  if (const std::optional<Unlikeness> found = compare_with_model(
          weights.is_state_dict() ? weights.value : state_dict_of(scratch, weights), model))
    report.findings.push_back(
        {Finding::Kind::unlike_model, true, weights.path, found->text, found->remedies});
}

void check_classes(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report) {
  const Provenance& provenance = *checkpoint.provenance;
  // A call runs as it is read, whether or not its result ends up in the checkpoint.
  std::set<std::string> names(provenance.classes.begin(), provenance.classes.end());

  // Shards and TorchScript have loaders of their own. For them, what counts is the tree that they give.
  if (!traits_of(checkpoint.origin.format).is_read_by_torch_load) {
    std::erase_if(names, std::not_fn(is_dangerous_global));
  }
  std::ranges::move(refused_globals(checkpoint.root), std::inserter(names, names.end()));
  if (const int protocol = provenance.pickle_protocol.value_or(2); protocol < 2 || protocol > 3) {
    report.findings.push_back({Finding::Kind::unknown_class, options.strict,
                               fmt::format("pickle protocol {}", protocol),
                               "torch.load refuses it with weights_only=True; converting the file writes a "
                               "protocol that it accepts"});
  }
  for (const std::string& name : names) {
    if (is_dangerous_global(name)) {
      report.findings.push_back(
          {Finding::Kind::runs_code, true, name,
           "it can run code or reach files; do not load this checkpoint with weights_only=False"});
    } else if (!is_allowed_global(name)) {
      report.findings.push_back({Finding::Kind::unknown_class,
                                 options.strict,
                                 name,
                                 "torch.load refuses it with weights_only=True",
                                 {{Action::make_safe, "to get a file without it"}}});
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
    case Finding::Kind::unlike_model: return "unlike-model";
  }
  return "unknown";
}

bool CheckReport::passed() const {
  return std::ranges::none_of(findings, &Finding::fails);
}

void check_metadata(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report) {
  for (const Misfit& misfit : check_optimizer_fit(checkpoint.root))
    report.findings.push_back({Finding::Kind::optimizer, misfit.is_certain, misfit.path, misfit.text});
  check_classes(checkpoint, options, report);
}

CheckReport check(const Checkpoint& checkpoint, const CheckOptions& options) {
  return in_file(checkpoint.origin.name, [&] {
    const LimitScope scope(checkpoint.provenance->limits);
    CheckReport report;
    check_tensors(checkpoint, list_tensors(checkpoint.root), {}, options, report);
    check_metadata(checkpoint, options, report);
    if (options.like != nullptr) check_likeness(checkpoint, *options.like, report);
    check_all_else(checkpoint, options, report);
    return report;
  });
}

}  // namespace ckpt
