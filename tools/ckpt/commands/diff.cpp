#include "ckpt/diff.hpp"

#include <algorithm>
#include <cmath>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "json.hpp"
#include "table.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

using Change = Difference::Kind;

constexpr std::size_t kMostRows = 40;

Json change_json(const TensorChange& change) {
  return {{"elements", change.elements},
          {"changed", change.changed},
          {"max_absolute", number_json(change.max_absolute)},
          {"max_relative", number_json(change.max_relative)},
          {"relative_l2", number_json(change.relative_l2())},
          {"new_nans", change.new_nans}};
}

Json report_json(const DiffReport& report) {
  Json differences = Json::array();
  for (const Difference& difference : report.differences) {
    Json entry = {{"kind", difference_name(difference.kind)}, {"path", difference.path}};
    if (!difference.first.empty()) entry["first"] = difference.first;
    if (!difference.second.empty()) entry["second"] = difference.second;
    if (difference.kind == Change::prefix) entry["keys"] = difference.keys;
    if (difference.change) entry.update(change_json(*difference.change));
    differences.push_back(std::move(entry));
  }
  Json modules = Json::array();
  for (const ModuleChange& module : report.modules) {
    modules.push_back({{"path", module.path},
                       {"tensors", module.tensors},
                       {"changed_tensors", module.changed_tensors},
                       {"relative_l2", number_json(module.change.relative_l2())}});
  }
  return {{"same", report.same()},
          {"tensors_compared", report.tensors_compared},
          {"differences", differences},
          {"modules", modules}};
}

/// Changes span many orders of magnitude, so each character stands for one, from 1e-8 to 1.
Table::Cell bar(double relative_l2) {
  constexpr double kLongest = 9;
  const double length = std::isfinite(relative_l2)
                            ? std::clamp(kLongest + std::floor(std::log10(relative_l2)), 1.0, kLongest)
                            : kLongest;
  return {std::string(static_cast<std::size_t>(length), '#'), Style::yellow};
}

std::string figure(double number) {
  return fmt::format("{:.3g}", number);
}

class Printer {
 public:
  Printer(const DiffReport& report, bool all, Console& console)
      : report_(report), most_(all ? SIZE_MAX : kMostRows), console_(console) {
    for (const Difference& difference : report.differences)
      (difference.change ? tensors_ : others_).push_back(&difference);
  }

  void print() {
    print_others();
    print_tensors();
    print_modules();
    if (report_.same()) {
      console_.line(fmt::format("same: {} compared", counted(report_.tensors_compared, "tensor")),
                    Style::green);
    } else {
      const std::string others = others_.empty() ? "" : ", " + counted(others_.size(), "other difference");
      console_.line(fmt::format("different: {} of {} changed{}", tensors_.size(),
                                counted(report_.tensors_compared, "compared tensor"), others),
                    Style::bold);
    }
  }

 private:
  void end_section(std::size_t rows) {
    if (rows > most_) console_.line(fmt::format("and {} more (--all lists them)", rows - most_), Style::dim);
    console_.line();
  }

  void print_others() {
    for (std::size_t index = 0; index < std::min(others_.size(), most_); ++index) {
      const auto& [kind, path, first, second, keys, change] = *others_[index];
      const std::string where = path_text(path);
      if (kind == Change::only_in_first) {
        console_.line(fmt::format("- {}: only in the first, {}", where, first), Style::red);
      } else if (kind == Change::only_in_second) {
        console_.line(fmt::format("+ {}: only in the second, {}", where, second), Style::green);
      } else if (kind == Change::prefix) {
        console_.print(
            "~ {}: {} only by a prefix or wrapper, as in {} -> {}; --ignore-prefix compares through it",
            where, counted(keys, "key differs", "keys differ"), first, second);
      } else {
        console_.print("~ {}: {}{} -> {}", where,
                       kind == Change::dtype   ? "dtype "
                       : kind == Change::shape ? "shape "
                                               : "",
                       first, second);
      }
    }
    if (!others_.empty()) end_section(others_.size());
  }

  void print_tensors() {
    if (tensors_.empty()) return;
    Table table("<>>>><<");
    table.heading({"tensor", "changed", "max abs", "max rel", "rel L2"});
    for (std::size_t index = 0; index < std::min(tensors_.size(), most_); ++index) {
      const TensorChange change = tensors_[index]->change.value_or(TensorChange());
      table.row({path_text(tensors_[index]->path),
                 count_text(change.changed) + "/" + count_text(change.elements),
                 figure(change.max_absolute),
                 figure(change.max_relative),
                 figure(change.relative_l2()),
                 bar(change.relative_l2()),
                 {change.new_nans > 0 ? counted(change.new_nans, "new NaN") : "", Style::red}});
    }
    table.print(console_);
    end_section(tensors_.size());
  }

  void print_modules() {
    if (tensors_.empty() || report_.modules.size() < 2) return;
    Table table("<>><");
    table.heading({"module", "tensors changed", "rel L2"});
    std::vector<std::string> unchanged;
    for (const ModuleChange& module : report_.modules) {
      if (module.changed_tensors == 0) {
        unchanged.push_back(path_text(module.path));
        continue;
      }
      table.row({path_text(module.path), fmt::format("{}/{}", module.changed_tensors, module.tensors),
                 figure(module.change.relative_l2()), bar(module.change.relative_l2())});
    }
    table.print(console_);
    if (!unchanged.empty())
      console_.print("unchanged: {}", list_some(unchanged, most_ == SIZE_MAX ? most_ : 6));
    console_.line();
  }

  const DiffReport& report_;
  std::size_t most_;
  Console& console_;
  std::vector<const Difference*> tensors_;
  std::vector<const Difference*> others_;
};

class Diff final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"diff",
            "Compare what two checkpoints mean, whatever their format or sharding; exit 1 if they differ",
            {"ckpt diff step-100.pt step-200.pt",
             "ckpt diff run/step-900 model.safetensors --weights --ignore-prefix",
             "ckpt diff fp32.pt bf16.pt --ignore-dtype --rtol 0.01"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("A", first_, "The first checkpoint; changes are relative to it");
    arguments.required("B", second_, "The second");
    arguments.option({"--rtol", "R", "Allow |a - b| up to atol + R * |b|, as torch.allclose does"},
                     [this](const std::string& text) { options_.rtol = parse_real(text); });
    arguments.option({"--atol", "A", "The absolute part of that tolerance"},
                     [this](const std::string& text) { options_.atol = parse_real(text); });
    arguments.flag("--ignore-dtype", options_.ignore_dtype, "Compare tensors by their values alone");
    arguments.flag("--ignore-prefix", options_.ignore_prefix,
                   "Pair keys that differ by a wrapper or a prefix");
    arguments.flag("--weights", options_.weights_only,
                   "Compare the models' weights alone, wherever they are kept");
    arguments.repeated({"--include", "GLOB", "Compare only the entries that match"}, options_.filter.include);
    arguments.repeated({"--exclude", "GLOB", "Pass over the entries that match"}, options_.filter.exclude);
    arguments.option({"--at", "PATH", "Compare only what lies at this path in each"}, at_);
    arguments.flag("--all", all_, "Shorten no lists");
    input_.declare(arguments);
    input_.set_several();
  }

  Exit run(Console& console) override {
    const Need need = options_.weights_only ? Need::weights : Need::everything;
    Checkpoint first = input_.open(first_, need, console);
    Checkpoint second = input_.open(second_, need, console);
    for (Checkpoint* side : {&first, &second}) {
      select_subtree(*side, at_);
      if (options_.weights_only) note_beside_weights(*side);
    }
    options_.stop_at_first = console.quiet() && !console.json();
    options_.run = console.run_options();
    const DiffReport report = diff(first, second, options_);
    console.notes(first.notes);
    console.notes(second.notes);
    const bool is_misaligned =
        report.tensors_compared == 0 &&
        std::ranges::count(report.differences, Change::only_in_first, &Difference::kind) > 0;
    if (is_misaligned && !options_.weights_only)
      console.note(
          {Note::Level::info, "no tensor has the same path in both; --weights finds each one's model"});
    if (console.json()) {
      console.result(report_json(report));
    } else if (!console.quiet()) {
      Printer(report, all_, console).print();
    }
    return report.same() ? Exit::yes : Exit::no;
  }

 private:
  std::string first_;
  std::string second_;
  std::string at_;
  DiffOptions options_;
  bool all_ = false;
  Input input_;
};

}  // namespace

CommandPtr diff_command() {
  return std::make_unique<Diff>();
}

}  // namespace ckpt::cli
