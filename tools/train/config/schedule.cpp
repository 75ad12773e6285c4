#include "config/schedule.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>

namespace trainer {
namespace {

using Curve = std::function<double(double)>;

/// Keeps a boundary that is not exact in binary from falling one step late.
constexpr double kNudge = 1e-6;

std::size_t stretch_at(double where, std::size_t stretches) {
  const double stretch = std::floor((where + kNudge) * static_cast<double>(stretches));
  return static_cast<std::size_t>(std::clamp(stretch, 0.0, static_cast<double>(stretches - 1)));
}

Curve read_ramp(Section& section, bool is_cosine, const Range& range) {
  const auto end_point = [&](const std::string& key, const std::string& old_key) {
    return section.number(section.has(old_key) && !section.has(key) ? old_key : key, range);
  };
  const double start = end_point("start_value", "start_lr");
  const double end = end_point("end_value", "end_lr");
  if (is_cosine)
    return
        [=](double where) { return end + (0.5 * (start - end) * (1 + std::cos(std::numbers::pi * where))); };
  return [=](double where) { return (end * where) + (start * (1 - where)); };
}

Curve read_multistep(Section& section, std::int64_t phases, const Range& range) {
  const std::vector<double> values = section.numbers("values", range);
  std::vector<std::int64_t> milestones;
  if (section.has("milestones")) {
    milestones = section.integers("milestones", 1);
  } else {
    const std::int64_t width = (phases + std::ssize(values) - 1) / std::ssize(values);
    for (std::int64_t index = 1; index < std::ssize(values); ++index) milestones.push_back(index * width);
  }
  if (milestones.size() + 1 != values.size())
    section.fail("milestones", "must have one entry fewer than \"values\"");
  if (std::ranges::adjacent_find(milestones, std::greater_equal()) != milestones.end() ||
      (!milestones.empty() && milestones.back() >= phases)) {
    section.fail("milestones", fmt::format("must increase, and stay below the run's {} epochs", phases));
  }
  return [=](double where) {
    const auto epoch = static_cast<std::int64_t>(stretch_at(where, static_cast<std::size_t>(phases)));
    return values[static_cast<std::size_t>(std::ranges::upper_bound(milestones, epoch) - milestones.begin())];
  };
}

Curve read_composite(Section& section, std::int64_t phases, const Range& range) {
  std::vector<double> lengths = section.numbers("lengths", kPositive);
  std::vector<Curve> parts;
  for (const Section& part : section.sections("schedulers"))
    parts.push_back(read_schedule(part, phases, range).at);
  if (parts.size() != lengths.size())
    section.fail("schedulers", "must have one entry for each of \"lengths\"");
  constexpr double kSlack = 1e-3;
  if (std::abs(std::accumulate(lengths.begin(), lengths.end(), 0.0) - 1) >= kSlack)
    section.fail("lengths", "must add up to 1");
  lengths.back() = 1 - std::accumulate(lengths.begin(), lengths.end() - 1, 0.0);
  const std::vector<std::string> scaling = section.has("interval_scaling")
                                               ? section.choices("interval_scaling", {"rescaled", "fixed"})
                                               : std::vector<std::string>(parts.size(), "rescaled");
  if (scaling.size() != parts.size())
    section.fail("interval_scaling", "must have one entry for each of \"lengths\"");
  return [=](double where) {
    std::size_t part = 0;
    double start = 0;
    for (; part + 1 < parts.size() && where + kNudge > start + lengths[part]; ++part) start += lengths[part];
    return parts[part](scaling[part] == "fixed" ? where : (where - start) / lengths[part]);
  };
}

Curve read_curve(const std::string& name, Section& section, std::int64_t phases, const Range& range) {
  if (name == "constant") return fixed_value(section.number("value", range)).at;
  if (name == "linear" || name == "cosine") return read_ramp(section, name == "cosine", range);
  if (name == "multistep") return read_multistep(section, phases, range);
  if (name == "composite") return read_composite(section, phases, range);
  if (name == "step")
    return [values = section.numbers("values", range)](double where) {
      return values[stretch_at(where, values.size())];
    };
  const double base = section.number("base_value", range);
  if (name == "polynomial")
    return [base, power = section.number("power", kNotNegative)](double where) {
      return base * std::pow(1 - where, power);
    };
  const double gamma = section.number("gamma", kPositive);
  const auto stretches = static_cast<std::size_t>(section.integer("num_decays", 1) + 1);
  return [=](double where) { return base * std::pow(gamma, stretch_at(where, stretches)); };
}

}  // namespace

Schedule fixed_value(double value) {
  return {.at = [value](double /*where*/) { return value; }};
}

Schedule read_schedule(Section section, std::int64_t phases, const Range& range) {
  const std::string name = section.choice("name", {"constant", "linear", "cosine", "polynomial", "step",
                                                   "multistep", "step_with_fixed_gamma", "composite"});
  const bool by_epoch = name == "constant" || name == "step" || name == "multistep";
  const std::string interval =
      section.choice("update_interval", {"epoch", "step"}, by_epoch ? "epoch" : "step");
  Schedule schedule{read_curve(name, section, phases, range),
                    interval == "epoch" ? Interval::epoch : Interval::step};
  section.finish();
  return schedule;
}

}  // namespace trainer
