#include "commands/diff.hpp"

#include <algorithm>
#include <array>

#include "ckpt/summary.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands/json.hpp"
#include "commands/page/pages.hpp"
#include "ops/select.hpp"
#include "ops/selector.hpp"
#include "tree/provenance.hpp"
#include "workflows/side_files.hpp"
#include "workflows/tied_weights.hpp"

namespace ckpt::commands {

namespace {

/// The dtype of most of a checkpoint's elements, if that is a plain floating-point one, and otherwise
/// float32.
DType dtype_to_compare_in(const Checkpoint& checkpoint) {
  const Summary summary = summarize(checkpoint.root);
  const auto most =
      std::ranges::max_element(summary.by_dtype, {}, [](const auto& entry) { return entry.second.elements; });
  const bool is_quantized = std::ranges::any_of(
      summary.parts, [](const PartSummary& part) { return part.quantization.has_value(); });
  const bool is_plain = !is_quantized && most != summary.by_dtype.end() && is_floating_point(most->first) &&
                        element_size(most->first) > 1;
  return is_plain ? most->first : DType::float32;
}

/// Each side is rounded as the other is, so that a model and its dequantized copy are the same.
void dequantize_both(Checkpoint& first, Checkpoint& second, const std::optional<BlockSize>& block_size) {
  const DType for_second = dtype_to_compare_in(first);
  const std::size_t in_first =
      dequantize(first, {dtype_to_compare_in(second), block_size, /*allow_overflow=*/true}).tensors;
  if (in_first + dequantize(second, {for_second, block_size, /*allow_overflow=*/true}).tensors == 0)
    first.note("neither checkpoint has quantized weights");
}

}  // namespace

std::string conclusion_text(const DiffReport& report) {
  if (report.same()) return fmt::format("same: {} compared", counted(report.tensors.size(), "tensor"));
  const auto changed = static_cast<std::size_t>(
      std::ranges::count(report.differences, Difference::Kind::elements, &Difference::kind));
  const std::size_t others = report.differences.size() - changed;
  return fmt::format("different: {} of {} changed{}", changed,
                     counted(report.tensors.size(), "compared tensor"),
                     others == 0 ? "" : ", " + counted(others, "other difference"));
}

std::string difference_text(const Difference& difference) {
  const auto& [kind, path, first, second, keys, change] = difference;
  switch (kind) {
    case Difference::Kind::only_in_first: return "only in the first, " + first;
    case Difference::Kind::only_in_second: return "only in the second, " + second;
    case Difference::Kind::prefix:
      return fmt::format("{} only by a prefix or wrapper, as in {} -> {}",
                         counted(keys, "key differs", "keys differ"), first, second);
    case Difference::Kind::dtype:
    case Difference::Kind::shape: return fmt::format("{} {} -> {}", difference_name(kind), first, second);
    default: return fmt::format("{} -> {}", first, second);
  }
}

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

Json DiffResult::json() const {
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
          {"tensors_compared", report.tensors.size()},
          {"differences", differences},
          {"modules", modules_json(report)}};
}

DiffResult run(const DiffRequest& request, const Context& context) {
  if (request.page) request.page->validate();
  DiffOptions options = request.options;
  options.run = context.run;
  options.ignore_dtype = options.ignore_dtype || request.dequantize;
  if (request.block_size && !request.dequantize)
    bad_request("a block size has no effect unless the weights are dequantized");
  Selection selection = request.selection;
  options.weights_only = selection.takes_weights() || selection.anywhere;
  // The comparison applies the globs itself, and pairs several sets of weights by their paths.
  options.filter = std::exchange(selection.filter, {});
  selection.weights_only = selection.anywhere;
  const Opener opener(request.opening.aimed_at(selection), context);
  const Need need = options.weights_only ? Need::weights : Need::everything;
  std::array sides = {opener.open_one_of_several(request.first, need),
                      opener.open_one_of_several(request.second, need)};
  opener.require_options_used(sides);
  DiffResult result;
  Checkpoint& first = result.keep(std::move(sides.front()));
  Checkpoint& second = result.keep(std::move(sides.back()));
  if (const LimitScope scope(context.limits); !options.weights_only) add_side_files(first, second);
  restore_tied_weights(first, second);
  restore_tied_weights(second, first);
  Selector selector(selection, 2);
  for (Checkpoint& side : result.checkpoints) {
    selector.apply(side);
    if (options.weights_only && !selection.takes_weights()) note_beside_weights(side);
  }

  if (request.dequantize) dequantize_both(first, second, request.block_size);
  const DiffReport& report = result.report = diff(first, second, options);
  result.is_yes = report.same();
  result.add_notes(first.notes);
  result.add_notes(second.notes);
  if (!options.weights_only && report.tensors.empty() &&
      std::ranges::count(report.differences, Difference::Kind::only_in_first, &Difference::kind) > 0)
    result.notes.push_back({Note::Level::info,
                            "no tensor has the same path in both checkpoints",
                            {{Action::weights_only, "to find the model in each"}}});
  if (request.page) {
    add_inputs(first, second);
    result.page = request.page->write(differences_page(first, second, report, context.run), result.notes,
                                      first.provenance->inputs, context);
  }
  return result;
}

}  // namespace ckpt::commands
