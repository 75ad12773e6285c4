#include "commands/export.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "commands/json.hpp"
#include "io/limits.hpp"

namespace ckpt::commands {
namespace {

Json reference_json(Reference reference) {
  if (reference == Reference::none) return {};
  return reference == Reference::base_model ? "base-model" : "family-table";
}

}  // namespace

Json ExportResult::json() const {
  return {{"input", input_json(input)},
          {"kind", report.is_adapter ? "adapter" : "model"},
          {"prefix", report.prefix},
          {"dtype", report.dtype ? Json(dtype_name(*report.dtype)) : Json()},
          {"checked_against", reference_json(report.completeness.checked_against)},
          {"from_base", report.completeness.from_base},
          {"merged_layers", report.merged.layers},
          {"replaced", report.merged.replaced},
          {"output", output.json()}};
}

ExportResult run(const ExportRequest& request, const Context& context) {
  ExportOptions options = request.options;
  if (!std::isfinite(options.scale)) bad_request("the scale must be a finite number");
  if (options.scale != 1 && !options.merge) bad_request("a scale has no effect unless an adapter is merged");
  const Opener opener(request.opening.aimed_at(options.selection), context);
  options.opening = opener.options();
  options.save.run = context.run;
  options.save.team = team_for(request.join, opener);

  ExportResult result;
  Checkpoint& checkpoint = result.keep(opener.open(request.input, Need::weights));
  result.input = InputSummary(checkpoint);
  context.before_writing();
  const LimitScope scope(context.limits);
  result.report = export_model(checkpoint, request.output, options);
  result.output = {request.output.name(), result.report.saved, options.save.dry_run};
  result.add_notes(checkpoint.notes);
  return result;
}

}  // namespace ckpt::commands
