#include "json.hpp"
#include "reports/differences.hpp"

namespace ckpt::cli {

Json change_json(const TensorChange& change) {
  return {{"elements", change.elements},
          {"changed", change.changed},
          {"max_absolute", number_json(change.max_absolute)},
          {"max_relative", number_json(change.max_relative)},
          {"relative_l2", number_json(change.relative_l2())},
          {"new_nans", change.new_nans},
          {"new_infinities", change.new_infinities}};
}

Json modules_json(const DiffReport& report) {
  Json modules = Json::array();
  for (const ModuleChange& module : report.modules) {
    modules.push_back({{"path", module.path},
                       {"tensors", module.tensors},
                       {"changed_tensors", module.changed_tensors},
                       {"relative_l2", number_json(module.change.relative_l2())}});
  }
  return modules;
}

Json differences_json(const DiffReport& report) {
  Json differences = Json::array();
  for (const Difference& difference : report.differences) {
    Json entry = {{"kind", difference_name(difference.kind)}, {"path", difference.path}};
    if (!difference.first.empty()) entry["first"] = difference.first;
    if (!difference.second.empty()) entry["second"] = difference.second;
    if (difference.kind == Difference::Kind::prefix) entry["keys"] = difference.keys;
    if (difference.change) entry.update(change_json(*difference.change));
    differences.push_back(std::move(entry));
  }
  return {{"same", report.same()},
          {"tensors_compared", report.tensors_compared},
          {"differences", differences},
          {"modules", modules_json(report)}};
}

}  // namespace ckpt::cli
