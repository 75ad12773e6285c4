#include "reports/differences.hpp"

#include <algorithm>
#include <cmath>

#include "ckpt/walk.hpp"

#include "base/text.hpp"
#include "table.hpp"
#include "tree/paths.hpp"

namespace ckpt::cli {
namespace {

using Change = Difference::Kind;

constexpr std::size_t kMostRows = 40;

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

std::string non_finite_text(const TensorChange& change) {
  std::vector<std::string> parts;
  if (change.new_nans > 0) parts.push_back(counted(change.new_nans, "new NaN"));
  if (change.new_infinities > 0) parts.push_back(counted(change.new_infinities, "new inf"));
  return list_some(parts);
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
    console_.line(commands::conclusion_text(report_), report_.same() ? Style::green : Style::bold);
  }

 private:
  void end_section(std::size_t rows) {
    if (rows > most_) console_.line(fmt::format("and {} more (--all lists them)", rows - most_), Style::dim);
    console_.line();
  }

  void print_others() {
    for (std::size_t index = 0; index < std::min(others_.size(), most_); ++index) {
      const Difference& difference = *others_[index];
      const auto [sign, style] = difference.kind == Change::only_in_first    ? std::pair('-', Style::red)
                                 : difference.kind == Change::only_in_second ? std::pair('+', Style::green)
                                                                             : std::pair('~', Style::plain);
      std::string text = commands::difference_text(difference);
      if (difference.kind == Change::prefix) text += "; --ignore-prefix compares through it";
      console_.line(fmt::format("{} {}: {}", sign, path_text(difference.path), text), style);
    }
    if (!others_.empty()) end_section(others_.size());
  }

  void print_tensors() {
    if (tensors_.empty()) return;
    Table table("<>>>><<", {3, 5, 1});
    table.heading({"tensor", "changed", "max abs", "max rel", "rel L2"});
    for (std::size_t index = 0; index < std::min(tensors_.size(), most_); ++index) {
      const TensorChange change = tensors_[index]->change.value_or(TensorChange());
      table.row({path_text(tensors_[index]->path),
                 count_text(change.changed) + "/" + count_text(change.elements),
                 figure(change.max_absolute),
                 figure(change.max_relative),
                 figure(change.relative_l2()),
                 bar(change.relative_l2()),
                 {non_finite_text(change), Style::red}});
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
    if (!unchanged.empty())
      table.row({"unchanged: " + list_some(unchanged, most_ == SIZE_MAX ? unchanged.size() : 6)});
    table.print(console_);
    console_.line();
  }

  const DiffReport& report_;
  std::size_t most_;
  Console& console_;
  std::vector<const Difference*> tensors_;
  std::vector<const Difference*> others_;
};

}  // namespace

void print_differences(const DiffReport& report, bool all, Console& console) {
  Printer(report, all, console).print();
}

}  // namespace ckpt::cli
