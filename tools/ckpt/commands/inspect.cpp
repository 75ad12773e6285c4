#include <algorithm>
#include <cmath>
#include <ranges>

#include "ckpt/ckpt.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "json.hpp"
#include "table.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

/// One entry for each of a summary's tensors, or none at all.
using AllStatistics = std::vector<std::optional<Statistics>>;

AllStatistics measure(const Summary& summary, Console& console) {
  std::vector<NamedTensor> tensors;
  for (const TensorSummary& entry : summary.tensors) tensors.push_back({entry.path, entry.tensor});
  return statistics_of(tensors, console.run_options());
}

double zero_share(const Statistics& numbers) {
  return numbers.numbers == 0 ? 0 : static_cast<double>(numbers.zeros) / static_cast<double>(numbers.numbers);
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

Json summary_json(const Checkpoint& checkpoint, const Summary& summary, const AllStatistics& statistics) {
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

std::string totals_text(const Totals& totals, std::string_view elements) {
  return fmt::format("{}, {} {}, {}", counted(totals.tensors, "tensor"), count_text(totals.elements),
                     elements, size_text(totals.bytes));
}

/// Settings that are off say little, and optimizers have many.
std::string settings_text(const GroupSummary& group) {
  std::string text = counted(group.parameters, "parameter");
  for (const auto& [name, value] : group.settings) {
    const bool is_off = value.is_none() || (value.is(Kind::boolean) && !value.as_bool());
    if (!is_off) text += fmt::format(", {}={}", name, repr(value, 32));
  }
  return text;
}

void add_part(const PartSummary& summary, Table& facts) {
  const auto more = [&](const std::string& text) { facts.row({"", "  " + text}); };
  facts.row({{role_name(summary.part.role), Style::bold},
             fmt::format("{}: {}", path_text(summary.part.path),
                         totals_text(summary.totals, summary.optimizer ? "elements" : "parameters"))});
  if (!summary.wrappers.empty()) more("wrapped in " + list_some(summary.wrappers));
  if (!summary.optimizer) return;
  const OptimizerSummary& optimizer = *summary.optimizer;
  more(optimizer.state_names.empty()
           ? "no state"
           : fmt::format("{} for {}, keyed by {}", list_some(optimizer.state_names, 6),
                         counted(optimizer.parameters_with_state, "parameter"),
                         optimizer.keyed_by_name ? "name" : "index"));
  constexpr std::size_t kMostGroups = 6;
  for (std::size_t group = 0; group < std::min(optimizer.groups.size(), kMostGroups); ++group) {
    more(fmt::format("group {}: {}", group, settings_text(optimizer.groups[group])));
  }
  if (optimizer.groups.size() > kMostGroups)
    more("and " + counted(optimizer.groups.size() - kMostGroups, "more group"));
}

void print_facts(const Checkpoint& checkpoint, const Summary& summary, bool all, Console& console) {
  Table facts("<<");
  const auto add_list = [&](std::string_view title, const std::vector<std::string>& lines, std::size_t most) {
    const std::size_t shown = all || lines.size() == most + 1 ? lines.size() : std::min(most, lines.size());
    for (std::size_t index = 0; index < shown; ++index)
      facts.row({{index == 0 ? title : "", Style::bold}, lines[index]});
    if (shown < lines.size())
      facts.row({"", fmt::format("and {} more (--all lists them)", lines.size() - shown)});
  };

  std::vector<std::string> files;
  for (const FileEntry& file : checkpoint.origin.files)
    files.push_back(fmt::format("{} ({})", file.name, size_text(file.size)));
  add_list(files.size() == 1 ? "file" : "files", files, 4);
  add_list("total", {totals_text(summary.totals, "elements")}, 1);
  for (const PartSummary& part : summary.parts) add_part(part, facts);

  std::vector<std::string> dtypes;
  for (const auto& [dtype, totals] : summary.by_dtype) {
    dtypes.push_back(fmt::format("{}: {}", dtype_name(dtype), totals_text(totals, "elements")));
  }
  add_list("dtypes", dtypes, dtypes.size());

  std::vector<std::string> ties;
  std::vector<std::string> devices;
  for (const TensorSummary& entry : summary.tensors) {
    if (entry.tied_to) ties.push_back(fmt::format("{} = {}", entry.path, *entry.tied_to));
    if (std::ranges::find(devices, entry.device) == devices.end()) devices.push_back(entry.device);
  }
  if (devices.size() > 1 || (devices.size() == 1 && devices[0] != "cpu"))
    add_list("devices", {list_some(devices, 8)}, 1);
  add_list("tied", ties, 4);

  std::vector<std::string> metadata;
  for (const auto& [key, text] : checkpoint.metadata) {
    metadata.push_back(all ? fmt::format("{}: {}", key, text) : fmt::format("{}: {:.80}", key, text));
  }
  add_list("metadata", metadata, 8);
  const std::vector<std::string> classes = checkpoint.tree.global_names();
  add_list("classes", classes, classes.size());
  facts.print(console);
}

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

void print_tree(Value root, const Summary& summary, bool fold, Console& console) {
  std::vector<OutlineRow> rows = outline(root, fold);
  if (fold) hide_optimizer_state(summary, rows);
  Table tree("<<<<");
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const OutlineRow& row = rows[index];
    const std::string label = std::string(2 * row.depth, ' ') + row.label;
    const Table::Cell repeats(row.repeats > 1 ? fmt::format("x{}", row.repeats) : "", Style::dim);
    const bool has_children = index + 1 < rows.size() && rows[index + 1].depth > row.depth;
    if (row.value.is(Kind::tensor)) {
      const Tensor& tensor = row.value.tensor();
      tree.row({label, dtype_name(tensor.dtype()), shape_text(tensor.shape()), repeats});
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

void print_statistics(const Summary& summary, const AllStatistics& statistics, Console& console) {
  const auto figure = [](double number) { return std::isnan(number) ? "-" : fmt::format("{:.4g}", number); };
  Table table("<<<>>>>><");
  table.heading({"tensor", "dtype", "shape", "min", "max", "mean", "std", "zeros"});
  for (std::size_t index = 0; index < statistics.size(); ++index) {
    const TensorSummary& entry = summary.tensors[index];
    std::vector<Table::Cell> row = {path_text(entry.path), dtype_name(entry.tensor.dtype()),
                                    shape_text(entry.tensor.shape())};
    if (const std::optional<Statistics>& numbers = statistics[index]) {
      row.insert(row.end(), {figure(numbers->minimum), figure(numbers->maximum), figure(numbers->mean),
                             figure(numbers->deviation), fmt::format("{:.1f}%", 100 * zero_share(*numbers))});
      if (numbers->nans + numbers->infinities > 0)
        row.emplace_back(fmt::format("{} NaN, {} infinite", numbers->nans, numbers->infinities), Style::red);
    }
    table.row(std::move(row));
  }
  table.print(console);
}

class Inspect final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"inspect",
            "Show what a checkpoint holds, without loading it or running its code",
            {"ckpt inspect model.pt", "ckpt inspect run/step-900 --at model --all",
             "ckpt inspect --json model.safetensors"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", path_, "A checkpoint file, a folder of shards or a Hub index");
    arguments.option({"--at", "PATH", "Show only what lies at this path"}, at_);
    arguments.flag("--all", all_, "Fold no layers and shorten no lists");
    arguments.flag("--stats", statistics_, "Read every tensor for its range, mean, deviation and zeros");
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    Checkpoint& checkpoint = checkpoint_ = input_.open(path_, Need::what_is_settled, console);
    if (!at_.empty()) select_subtree(checkpoint, at_);
    const Summary& summary = summary_ = summarize(checkpoint.root);
    const AllStatistics statistics = statistics_ ? measure(summary, console) : AllStatistics();
    console.notes(checkpoint.notes);
    if (console.json()) {
      console.result(summary_json(checkpoint, summary, statistics));
      return Exit::yes;
    }
    console.line(origin_text(checkpoint), Style::bold);
    print_facts(checkpoint, summary, all_, console);
    console.line();
    if (statistics_) {
      print_statistics(summary, statistics, console);
    } else {
      print_tree(checkpoint.root, summary, !all_, console);
    }
    return Exit::yes;
  }

 private:
  std::string path_;
  std::string at_;
  bool all_ = false;
  bool statistics_ = false;
  Input input_;
  // Kept to the end of the process, which frees them faster than their destructors.
  Checkpoint checkpoint_;
  Summary summary_;
};

}  // namespace

CommandPtr inspect_command() {
  return std::make_unique<Inspect>();
}

}  // namespace ckpt::cli
