#include "pytorch/milestones.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"

#include "io/locations.hpp"
#include "tree/provenance.hpp"
#include "tree/scalar.hpp"

namespace ckpt {
namespace {

std::optional<std::int64_t> counter_in(Value value) {
  return value.is(Kind::integer) ? std::optional(value.as_integer()) : std::nullopt;
}

std::optional<Metric> named_metric(std::string name, Value value) {
  const std::optional<double> number = scalar_of(value);
  return number ? std::optional(Metric{std::move(name), *number}) : std::nullopt;
}

std::optional<Metric> metric_in(Value root, const std::string& file_name) {
  if (const Value of_timm = root.get("metric"); !of_timm.is_none()) {
    const Value name = root.get("args").get("eval_metric");
    return named_metric(name.is(Kind::string) ? name.text() : "metric", of_timm);
  }
  // The ImageNet example and mmengine save the best value so far, which only the best file has reached.
  if (file_name.starts_with("model_best.")) return named_metric("acc1", root.get("best_acc1"));
  if (const std::string name = metric_in_best_name(file_name); !name.empty())
    return named_metric(name, root.get("message_hub").get("runtime_info").get("best_score"));
  return lightning_metric(root, file_name);
}

}  // namespace

Milestone milestone_in(Value root, const std::string& file_name) {
  const Value of_mmengine = root.get("meta");
  Milestone milestone{counter_in(root.get("epoch")), counter_in(of_mmengine.get("iter")),
                      metric_in(root, file_name)};
  if (!milestone.epoch) milestone.epoch = counter_in(of_mmengine.get("epoch"));
  if (!milestone.step) milestone.step = training_step(root);
  return milestone;
}

Milestone milestone_of(const Checkpoint& checkpoint) {
  const std::optional<Run>& run = checkpoint.provenance->run;
  return run ? run->entries[run->chosen].milestone
             : milestone_in(checkpoint.root, base_name(checkpoint.origin.name));
}

std::vector<Value> lightning_savers(Value root) {
  std::vector<Value> savers;
  if (const Dict* callbacks = root.get("callbacks").mapping()) {
    for (const auto& [name, state] : *callbacks) {
      if (state.get("best_model_path").is(Kind::string)) savers.push_back(state);
    }
  }
  return savers;
}

std::string recorded_name(Value path) {
  return path.is(Kind::string) ? path.text().substr(path.text().find_last_of("/\\") + 1) : "";
}

std::optional<Metric> lightning_metric(Value root, const std::string& file_name) {
  for (const Value saver : lightning_savers(root)) {
    const Dict* scores = saver.get("best_k_models").mapping();
    if (scores == nullptr || !saver.get("monitor").is(Kind::string)) continue;
    for (const auto& [path, score] : *scores) {
      if (recorded_name(path) == file_name) return named_metric(saver.at("monitor").text(), score);
    }
  }
  return std::nullopt;
}

std::string metric_in_best_name(const std::string& file_name) {
  constexpr std::string_view kStart = "best_";
  for (const char* unit : {"_epoch_", "_iter_"}) {
    const std::size_t end = file_name.rfind(unit);
    if (file_name.starts_with(kStart) && end != std::string::npos && end > kStart.size())
      return file_name.substr(kStart.size(), end - kStart.size());
  }
  return {};
}

}  // namespace ckpt
