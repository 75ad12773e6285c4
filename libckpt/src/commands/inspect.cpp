#include "commands/inspect.hpp"

#include "ckpt/select.hpp"

#include "commands/json.hpp"
#include "commands/page/pages.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {
namespace {

Json quantization_json(const QuantizationSummary& quantization) {
  return {{"scheme", quantization.scheme},
          {"parameters", quantization.parameters ? Json(*quantization.parameters) : Json()}};
}

Json run_json(const Run& run) {
  Json checkpoints = Json::array();
  for (const RunEntry& entry : run.entries) {
    const auto& [epoch, step, metric] = entry.milestone;
    checkpoints.push_back(
        {{"name", entry.name},
         {"other_names", entry.other_names},
         {"epoch", or_null(epoch)},
         {"step", or_null(step)},
         {"metric", metric ? Json{{"name", metric->name}, {"value", number_json(metric->value)}} : Json()},
         {"bytes", entry.size},
         {"damage", entry.damage.empty() ? Json() : Json(entry.damage)}});
  }
  return {{"trainer", run.trainer}, {"checkpoints", checkpoints}, {"best", run.best_names}};
}

Json optimizer_json(const OptimizerSummary& optimizer) {
  Json groups = Json::array();
  for (const GroupSummary& group : optimizer.groups) {
    Json settings = Json::object();
    for (const auto& [name, value] : group.settings) settings[name] = value_json(value);
    groups.push_back({{"parameters", group.parameters}, {"settings", settings}});
  }
  return {{"keys", optimizer.keyed_by_name ? "name" : "index"},
          {"parameters_with_state", optimizer.parameters_with_state},
          {"state_names", optimizer.state_names},
          {"groups", groups}};
}

}  // namespace

std::vector<NamedTensor> Inspection::tensors() const {
  std::vector<NamedTensor> all;
  for (const TensorSummary& entry : summary.tensors) all.push_back({entry.path, entry.tensor});
  return all;
}

double zero_share(const Statistics& numbers) {
  return numbers.numbers == 0 ? 0 : static_cast<double>(numbers.zeros) / static_cast<double>(numbers.numbers);
}

Json statistics_json(const Statistics& numbers) {
  return {{"min", number_json(numbers.minimum)},
          {"max", number_json(numbers.maximum)},
          {"mean", number_json(numbers.mean)},
          {"std", number_json(numbers.deviation)},
          {"zero_share", number_json(zero_share(numbers))},
          {"zeros", numbers.zeros},
          {"nans", numbers.nans},
          {"infinities", numbers.infinities}};
}

Json InspectResult::json() const {
  const auto& [checkpoint, summary, statistics] = inspection;
  Json whole = input_json(InputSummary(checkpoint));
  whole["totals"] = totals_json(summary.totals);
  whole["dtypes"] = Json::object();
  for (const auto& [dtype, totals] : summary.by_dtype)
    whole["dtypes"][dtype_name(dtype)] = totals_json(totals);
  whole["parts"] = Json::array();
  for (const PartSummary& part : summary.parts) {
    whole["parts"].push_back(
        {{"path", part.part.path},
         {"role", role_name(part.part.role)},
         {"totals", totals_json(part.totals)},
         {"batch_norm_statistics", part.batch_norm_statistics},
         {"wrappers", part.wrappers},
         {"quantization", part.quantization ? quantization_json(*part.quantization) : Json()},
         {"optimizer", part.optimizer ? optimizer_json(*part.optimizer) : Json()}});
  }
  const std::optional<Run>& run = checkpoint.provenance->run;
  whole["run"] = run ? run_json(*run) : Json();
  whole["classes"] = checkpoint.tree.global_names();
  whole["metadata"] = checkpoint.metadata;
  Json& tensors = whole["tensors"] = Json::array();
  for (const TensorSummary& entry : summary.tensors) {
    tensors.push_back({{"path", entry.path},
                       {"dtype", dtype_name(entry.tensor.dtype())},
                       {"shape", entry.tensor.shape()},
                       {"bytes", entry.tensor.byte_size()},
                       {"device", entry.device},
                       {"tied_to", or_null(entry.tied_to)}});
    if (statistics.empty()) continue;
    const std::optional<Statistics>& numbers = statistics[tensors.size() - 1];
    tensors.back()["stats"] = numbers ? statistics_json(*numbers) : Json();
  }
  return whole;
}

InspectResult run(const InspectRequest& request, const Context& context) {
  if (request.page) request.page->validate();
  InspectResult result;
  auto& [checkpoint, summary, statistics] = result.inspection;
  checkpoint =
      Opener(request.opening.aimed_at({.at = request.at}), context).open(request.input, Need::anything);
  if (!request.at.empty()) select_subtree(checkpoint, request.at);
  summary = summarize(checkpoint.root);
  if (request.statistics || request.page)
    statistics = statistics_of(result.inspection.tensors(), context.run);
  result.add_notes(checkpoint.notes);
  if (request.page)
    result.page = request.page->write(inspection_page(result.inspection, request.all, context.run),
                                      result.notes, checkpoint.provenance->inputs, context);
  return result;
}

}  // namespace ckpt::commands
