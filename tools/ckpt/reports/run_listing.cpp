#include "reports/run_listing.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "table.hpp"

namespace ckpt::cli {

void print_run(const Run& run, Console& console) {
  console.line(
      fmt::format("{}: a run of {}, {}", run.folder, run.trainer, counted(run.entries.size(), "checkpoint")),
      Style::bold);
  const auto figure = [](std::optional<std::int64_t> number) {
    return number ? std::to_string(*number) : "-";
  };
  Table table("<>><><");
  table.heading({"checkpoint", "epoch", "step", "metric", "size"});
  for (const RunEntry& entry : run.entries) {
    const Milestone& milestone = entry.milestone;
    std::vector<std::string> remarks;
    if (&entry == &run.entries[run.chosen]) remarks.emplace_back("last");
    if (std::ranges::any_of(run.best_names,
                            [&](const std::string& name) { return run.find(name) == &entry; }))
      remarks.emplace_back("best");
    for (const std::string& name : entry.other_names) remarks.push_back("also " + name);
    table.row({entry.name, figure(milestone.epoch), figure(milestone.step),
               milestone.metric ? milestone_text({.metric = milestone.metric}) : "-", size_text(entry.size),
               entry.damage.empty() ? Table::Cell(list_some(remarks, remarks.size()))
                                    : Table::Cell("does not open", Style::red)});
  }
  table.print(console);
  console.line("--step N, --step last or --step best shows one checkpoint", Style::dim);
}

}  // namespace ckpt::cli
