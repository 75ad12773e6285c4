#include "config/schedule.hpp"

#include "engine/updater.hpp"
// After LibTorch.
#include "catch.hpp"

namespace trainer {
namespace {

using Values = std::vector<double>;

constexpr std::int64_t kEpochs = 90;
constexpr std::string_view kStep = R"({"name": "step", "values": [0.1, 0.01, 0.001]})";

Schedule schedule_of(std::string_view text) {
  const Json json = Json::parse(text);
  return read_schedule(Section(json, "lr"), kEpochs);
}

void check_values(std::string_view text, const Values& epochs, const Values& due) {
  const Schedule schedule = schedule_of(text);
  Values values;
  for (const double epoch : epochs) values.push_back(schedule.at(epoch / kEpochs));
  CHECK_THAT(values, Catch::Matchers::Approx(due).margin(1e-12));
}

TEST_CASE("ClassyVision's scheduler vectors") {
  const Values epochs = {0, 0.025, 0.05, 0.1, 0.5, 1, 15, 29, 30, 31, 59, 60, 61, 88, 89};
  check_values(kStep, epochs,
               {0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.01, 0.001, 0.001, 0.001, 0.001});
  check_values(
      fmt::format(R"({{"name": "composite", "lengths": [{}, {}], "interval_scaling": ["rescaled", "fixed"],
                              "schedulers": [{{"name": "linear", "start_value": 0.01, "end_value": 0.1}}, {}]}})",
                  0.1 / 90, 1 - (0.1 / 90), kStep),
      epochs, {0.01, 0.0325, 0.055, 0.1, 0.1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.01, 0.001, 0.001, 0.001, 0.001});
}

TEST_CASE("the other schedulers") {
  check_values(R"({"name": "constant", "value": 3})", {0, 89}, {3, 3});
  check_values(R"({"name": "cosine", "start_lr": 5, "end_lr": 1})", {0, 30, 45}, {5, 4, 3});
  check_values(R"({"name": "polynomial", "base_value": 8, "power": 2})", {0, 45}, {8, 2});
  check_values(R"({"name": "multistep", "values": [3, 2, 1], "milestones": [10, 80]})", {9.9, 10, 79, 80},
               {3, 2, 2, 1});
  check_values(R"({"name": "multistep", "values": [4, 3, 2, 1]})", {22, 23, 68, 69}, {4, 3, 2, 1});
  check_values(R"({"name": "step_with_fixed_gamma", "base_value": 8, "gamma": 0.5, "num_decays": 2})",
               {29, 30, 89.99999}, {8, 4, 2});
  check_values(
      R"({"name": "composite", "lengths": [0.5, 0.4995], "schedulers": [{"name": "constant", "value": 9},
                   {"name": "linear", "start_value": 0, "end_value": 4}]})",
      {44, 67.5}, {9, 2});
}

TEST_CASE("each scheduler has its own interval, unless it is told another") {
  CHECK(schedule_of(kStep).interval == Interval::epoch);
  CHECK(schedule_of(R"({"name": "polynomial", "base_value": 1, "power": 1})").interval == Interval::step);
  CHECK(schedule_of(R"({"name": "constant", "value": 1, "update_interval": "step"})").interval ==
        Interval::step);
}

TEST_CASE("schedules that make no sense are refused") {
  CHECK_THROWS_WITH(schedule_of(R"({"name": "multistep", "values": [2, 1], "milestones": [90]})"),
                    ContainsSubstring("lr.milestones"));
  CHECK_THROWS_WITH(schedule_of(R"({"name": "multistep", "values": [3, 2, 1], "milestones": [5, 5]})"),
                    ContainsSubstring("increase"));
  CHECK_THROWS_WITH(schedule_of(R"({"name": "step", "values": []})"), ContainsSubstring("empty"));
  CHECK_THROWS_WITH(
      schedule_of(fmt::format(R"({{"name": "composite", "lengths": [0.9], "schedulers": [{}]}})", kStep)),
      ContainsSubstring("add up to 1"));
}

/// One optimizer over the parameters `a` and `b`, both (3, 4).
struct Training {
  explicit Training(std::string_view optimizer) {
    Json json = Json::parse(default_config_text());
    json["optimizer"] = Json::parse(optimizer);
    request.config = parse_config(json.dump());
    const std::vector<Parameter> parameters = {{"a", a}, {"b", b}};
    updater.emplace(request, plan_optimizer(request.config, parameters), parameters, group);
  }

  void step(double where, const Values& gradient) {
    for (const at::Tensor& parameter : {a, b}) parameter.mutable_grad() = at::tensor(gradient);
    updater->step(where, 1);
  }

  at::Tensor a = at::tensor({3.0, 4.0}, at::kDouble).requires_grad_();
  at::Tensor b = a.detach().clone().requires_grad_();
  Request request;
  Group group{Rendezvous()};
  std::optional<Updater> updater;
};

TEST_CASE("an option is refreshed just before the step, and a group with no rate never moves") {
  Training training(
      R"({"name": "sgd", "param_schedulers": {"lr": {"name": "linear", "start_value": 1, "end_value": 2}},
                        "param_groups": [{"params": ["b"], "lr": 0}]})");
  CHECK(training.updater->learning_rate() == 1);
  training.step(0.5, {2, 0});
  CHECK(training.updater->learning_rate() == 1.5);
  CHECK(training.a.equal(at::tensor({0.0, 4.0}, at::kDouble)));
  CHECK(training.b.equal(at::tensor({3.0, 4.0}, at::kDouble)));
}

TEST_CASE("LARC") {
  const auto after_a_step = [](double trust, bool clip, const Values& gradient) {
    Training training(fmt::format(R"({{"name": "sgd", "lr": 0.5, "weight_decay": 0.2, "use_larc": true,
                                      "larc_config": {{"trust_coefficient": {}, "clip": {}, "eps": 0}}}})",
                                  trust, clip));
    training.step(0, gradient);
    return Values{training.a[0].item<double>(), training.a[1].item<double>()};
  };
  // |w| = 5 and |g| = 1, so r = trust * 5 / (1 + 0.2 * 5), and g + 0.2 w = (1.6, 0.8).
  CHECK_THAT(after_a_step(0.1, false, {1, 0}), Catch::Matchers::Approx(Values{2.8, 3.9}));
  CHECK_THAT(after_a_step(0.1, true, {1, 0}), Catch::Matchers::Approx(Values{2.6, 3.8}));
  CHECK_THAT(after_a_step(9, true, {1, 0}), Catch::Matchers::Approx(Values{2.2, 3.6}));
  CHECK(after_a_step(0.1, true, {0, 0}) == Values{3, 4});
}

}  // namespace
}  // namespace trainer
