#include "json.hpp"
#include "reports/inspection.hpp"

namespace ckpt::cli {
namespace {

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

Json inspection_json(const Inspection& inspection) {
  const auto& [checkpoint, summary, statistics] = inspection;
  Json json = origin_json(checkpoint);
  json["totals"] = totals_json(summary.totals);
  json["dtypes"] = Json::object();
  for (const auto& [dtype, totals] : summary.by_dtype)
    json["dtypes"][dtype_name(dtype)] = totals_json(totals);
  json["parts"] = Json::array();
  for (const PartSummary& part : summary.parts) {
    json["parts"].push_back({{"path", part.part.path},
                             {"role", role_name(part.part.role)},
                             {"totals", totals_json(part.totals)},
                             {"wrappers", part.wrappers},
                             {"optimizer", part.optimizer ? optimizer_json(*part.optimizer) : Json()}});
  }
  json["classes"] = checkpoint.tree.global_names();
  json["metadata"] = checkpoint.metadata;
  Json& tensors = json["tensors"] = Json::array();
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
  return json;
}

}  // namespace ckpt::cli
