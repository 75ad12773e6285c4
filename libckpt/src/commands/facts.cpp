#include "commands/facts.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "ckpt/walk.hpp"

#include "base/text.hpp"
#include "tree/paths.hpp"

namespace ckpt::commands {
namespace {

std::string totals_text(const Totals& totals, std::string_view element) {
  return fmt::format("{}, {} {}{}, {}", counted(totals.tensors, "tensor"), count_text(totals.elements),
                     element, totals.elements == 1 ? "" : "s", size_text(totals.bytes));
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

void add_part(const PartSummary& summary, std::vector<Fact>& facts) {
  const auto more = [&](const std::string& text) { facts.push_back({"", "  " + text}); };
  const std::optional<QuantizationSummary>& quantization = summary.quantization;
  Totals totals = summary.totals;
  if (quantization) totals.elements = quantization->parameters.value_or(totals.elements);
  facts.push_back(
      {std::string(role_name(summary.part.role)),
       fmt::format("{}: {}", path_text(summary.part.path),
                   totals_text(totals, summary.optimizer || (quantization && !quantization->parameters)
                                           ? "element"
                                           : "parameter"))});
  if (const std::uint64_t statistics = summary.batch_norm_statistics; statistics > 0)
    more(fmt::format("{} without the {} batch-norm statistics", count_text(totals.elements - statistics),
                     count_text(statistics)));
  if (quantization) more("quantized as " + quantization->scheme);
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

}  // namespace

std::vector<Fact> facts_of(const Inspection& inspection, bool all) {
  const auto& [checkpoint, summary, statistics] = inspection;
  std::vector<Fact> facts;
  const auto add_list = [&](std::string_view title, const std::vector<std::string>& lines, std::size_t most) {
    const std::size_t shown = all || lines.size() == most + 1 ? lines.size() : std::min(most, lines.size());
    for (std::size_t index = 0; index < shown; ++index)
      facts.push_back({std::string(index == 0 ? title : ""), lines[index]});
    if (shown < lines.size()) facts.push_back({"", fmt::format("and {} more", lines.size() - shown), true});
  };

  std::vector<std::string> files;
  for (const FileEntry& file : checkpoint.origin.files)
    files.push_back(fmt::format("{} ({})", file.name, size_text(file.size)));
  add_list(files.size() == 1 ? "file" : "files", files, 4);
  add_list("total", {totals_text(summary.totals, "element")}, 1);
  for (const PartSummary& part : summary.parts) add_part(part, facts);

  std::vector<std::string> dtypes;
  for (const auto& [dtype, totals] : summary.by_dtype) {
    dtypes.push_back(fmt::format("{}: {}", dtype_name(dtype), totals_text(totals, "element")));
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
  return facts;
}

}  // namespace ckpt::commands
