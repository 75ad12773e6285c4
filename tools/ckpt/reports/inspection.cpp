#include "reports/inspection.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ckpt/walk.hpp"

#include "base/text.hpp"
#include "commands/facts.hpp"
#include "ops/outline.hpp"
#include "table.hpp"
#include "tree/paths.hpp"

namespace ckpt::cli {
namespace {

constexpr std::string_view kHidden = " ...";

/// An optimizer's state is three times as long as the model, and the summary has said what matters.
void hide_optimizer_state(const Summary& summary, std::vector<OutlineRow>& rows) {
  for (const Part& part : summary.parts | std::views::transform(&PartSummary::part)) {
    const auto top = std::ranges::find(rows, part.value.identity(),
                                       [](const OutlineRow& row) { return row.value.identity(); });
    if (part.role != Role::optimizer || part.path.empty() || top == rows.end()) continue;
    top->label += kHidden;
    const auto end =
        std::find_if(top + 1, rows.end(), [&](const OutlineRow& row) { return row.depth <= top->depth; });
    rows.erase(top + 1, end);
  }
}

}  // namespace

void print_facts(const commands::Inspection& inspection, bool all, Console& console) {
  Table table("<<");
  for (const auto& [heading, text, is_ellipsis] : facts_of(inspection, all))
    table.row({{heading, Style::bold}, is_ellipsis ? text + " (--all lists them)" : text});
  table.print(console);
}

void print_tree(const commands::Inspection& inspection, bool fold, Console& console) {
  std::vector<OutlineRow> rows = outline(inspection.checkpoint.root, fold);
  if (fold) hide_optimizer_state(inspection.summary, rows);
  Table tree("<<<><", {3});
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const OutlineRow& row = rows[index];
    const std::string label = std::string(2 * row.depth, ' ') + row.label;
    const Table::Cell repeats(row.repeats > 1 ? fmt::format("x{}", row.repeats) : "", Style::dim);
    const bool has_children = index + 1 < rows.size() && rows[index + 1].depth > row.depth;
    if (row.omitted > 0) {
      tree.row({label + "...",
                {fmt::format("and {} more without tensors (--all shows them)", count_text(row.omitted)),
                 Style::dim}});
    } else if (row.value.is(Kind::tensor)) {
      const Tensor& tensor = row.value.tensor();
      tree.row({label, dtype_name(tensor.dtype()), shape_text(tensor.shape()), size_text(tensor.byte_size()),
                repeats});
    } else if (row.label.ends_with(kHidden)) {
      tree.row({{label, Style::bold}, {"(--all or --at shows it)", Style::dim}});
    } else if (!has_children) {
      tree.row({label, repr(row.value, 60)});
    } else if (row.value.is(Kind::object)) {
      tree.row({{label, Style::bold}, {repr(row.value, 60), Style::dim}});
    } else {
      tree.row({{label, Style::bold}});
    }
  }
  tree.print(console);
}

void print_statistics(const commands::Inspection& inspection, Console& console) {
  const auto& [checkpoint, summary, statistics] = inspection;
  const auto figure = [](double number) { return std::isnan(number) ? "-" : fmt::format("{:.4g}", number); };
  Table table("<<<>>>>><", {1, 2, 7, 6});
  table.heading({"tensor", "dtype", "shape", "min", "max", "mean", "std", "zeros"});
  for (std::size_t index = 0; index < statistics.size(); ++index) {
    const TensorSummary& entry = summary.tensors[index];
    std::vector<Table::Cell> row = {path_text(entry.path), dtype_name(entry.tensor.dtype()),
                                    shape_text(entry.tensor.shape())};
    if (const std::optional<Statistics>& numbers = statistics[index]) {
      row.insert(row.end(),
                 {figure(numbers->minimum), figure(numbers->maximum), figure(numbers->mean),
                  figure(numbers->deviation), fmt::format("{:.1f}%", 100 * commands::zero_share(*numbers))});
      if (numbers->nans + numbers->infinities > 0)
        row.emplace_back(fmt::format("{} NaN, {} infinite", numbers->nans, numbers->infinities), Style::red);
    }
    table.row(std::move(row));
  }
  table.print(console);
}

}  // namespace ckpt::cli
