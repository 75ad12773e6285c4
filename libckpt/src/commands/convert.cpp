#include "commands/convert.hpp"

#include <algorithm>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "commands/json.hpp"
#include "commands/rename.hpp"
#include "ops/selector.hpp"
#include "pytorch/roles.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {
namespace {

bool writes_only_weights(const ConvertRequest& request) {
  return request.selection.takes_weights() || request.output.need() == Need::weights;
}

void validate(const ConvertRequest& request) {
  request.output.validate();
  if (request.keep_inner_modules && (!request.strip_prefix || request.selection.anywhere))
    bad_request(
        "`module` in the middle of a key can be kept only when the other wrappers are removed, and it is not "
        "removed with them");
  if (request.block_size && !request.dequantize)
    bad_request("a block size has no effect unless the weights are dequantized");
  const ArrangeOptions& arrangement = request.arrangement;
  if (writes_only_weights(request) &&
      (arrangement.keys != OptimizerKeys::as_opened || arrangement.order != ParameterOrder::automatic))
    bad_request(
        "the options for an optimizer's keys and order do not apply, since this output holds only weights");
  if (request.join && !request.output.is_folder())
    bad_request({{Action::choose_format, "to write one", "hub"}},
                "several workers can share the writing only of a Hub folder");
}

Checkpoint open_what_is_needed(const ConvertRequest& request, const Opener& opener) {
  const Selection& selection = request.selection;
  if (selection.takes_weights()) return opener.open(request.input, Need::weights);
  // A glob may name the optimizer even where the output has no place for it.
  if (writes_only_weights(request))
    return opener.open(request.input, selection.at.empty() && selection.filter.empty()
                                          ? Need::weights
                                          : Need::what_is_unambiguous);
  if (request.selection.at.empty()) return opener.open(request.input, Need::everything);
  // Ambiguous optimizer state is no obstacle if the path leads to weights.
  Checkpoint checkpoint = opener.open(request.input, Need::what_is_unambiguous);
  const auto is_the_subtree = [&](const Part& part) { return part.path == plain_path(request.selection.at); };
  if (!checkpoint.provenance->is_optimizer_left_out ||
      std::ranges::any_of(find_parts(checkpoint.root), is_the_subtree))
    return checkpoint;
  return opener.open(request.input, Need::everything);
}

bool asks_to_arrange(const ConvertRequest& request) {
  const ParameterOrder order = request.arrangement.order;
  return request.arrangement.keys != OptimizerKeys::as_opened || order == ParameterOrder::model ||
         order == ParameterOrder::saved || request.opening.parameters_file;
}

/// Optimizers are arranged first, while the model that names their parameters is still there.
void arrange(Checkpoint& checkpoint, const ConvertRequest& request, const Opener& opener) {
  if (writes_only_weights(request)) return;
  ArrangeOptions arrangement = request.arrangement;
  arrangement.parameters = opener.options().parameters;
  if (std::ranges::any_of(find_parts(value_at(checkpoint.root, request.selection.at), Role::optimizer),
                          [&](const Part& part) { return !request.selection.filter.excludes(part.path); })) {
    arrange_optimizers(checkpoint, arrangement);
    return;
  }
  const bool is_asked = arrangement.keys != OptimizerKeys::as_opened ||
                        arrangement.order == ParameterOrder::model || arrangement.parameters;
  if (is_asked && find_parts(checkpoint.root, Role::optimizer).empty())
    fail(ErrorKind::bad_request, checkpoint.origin.name,
         "the checkpoint holds no optimizer state, so leave out the options for the optimizer's parameter "
         "list, order and keys");
}

/// Whether the weights are not simply the subtree: names inside a pickled module exist only once it is a
/// state dict, and a state dict may have another inside it.
bool must_extract_weights(const Checkpoint& checkpoint, const std::string& at) {
  const std::vector<Part> parts = find_parts(value_at(checkpoint.root, at));
  const bool is_nested = !at.empty() && parts.size() > 1 && parts.front().path.empty();
  return is_nested || std::ranges::count(parts, Role::module, &Part::role) == 1;
}

void select_and_dequantize(Checkpoint& checkpoint, const ConvertRequest& request, ConvertResult& result) {
  Selection selection = request.selection;
  selection.weights_only = selection.takes_weights() ||
                           (writes_only_weights(request) && must_extract_weights(checkpoint, selection.at));
  // Scales leave with their weights, so the globs apply afterwards and do not have to name them.
  const Filter postponed = request.dequantize ? std::exchange(selection.filter, {}) : Filter();
  result.renamed = Selector(selection).apply(checkpoint).renamed;
  if (!request.dequantize) return;
  result.dequantized =
      dequantize(checkpoint, {request.dtype, request.block_size, request.casting.allow_overflow});
  select_entries(checkpoint, postponed);
}

void change(Checkpoint& checkpoint, const ConvertRequest& request, ConvertResult& result) {
  select_and_dequantize(checkpoint, request, result);
  if (request.safe) result.simplified = make_safe(checkpoint);
  if ((request.strip_prefix || request.selection.anywhere) && result.renamed.empty())
    result.renamed = strip_prefix(checkpoint, {.anywhere = request.selection.anywhere,
                                               .keep_inner_modules = request.keep_inner_modules});
  if (request.to_cpu) move_to_cpu(checkpoint);
  if (request.dtype) result.cast = cast(checkpoint, *request.dtype, request.casting);
}

}  // namespace

Json ConvertResult::json() const {
  Json changed = Json::array();
  for (const auto& [path, was, became] : simplified)
    changed.push_back({{"path", path}, {"was", was}, {"became", became.empty() ? Json() : Json(became)}});
  return {
      {"input", input_json(input)}, {"found", totals_json(found)},        {"renamed", renamed_json(renamed)},
      {"simplified", changed},      {"dequantized", dequantized.tensors}, {"cast", cast.tensors},
      {"output", output.json()}};
}

ConvertResult run(const ConvertRequest& request, const Context& context) {
  validate(request);
  const Opener opener(request.opening.aimed_at(request.selection), context);
  Output output = request.output;
  output.options.team = team_for(request.join, opener);
  ConvertResult result;
  Checkpoint& checkpoint = result.keep(open_what_is_needed(request, opener));
  result.input = InputSummary(checkpoint);
  result.found = summarize(checkpoint.root).totals;

  arrange(checkpoint, request, opener);
  change(checkpoint, request, result);
  result.output = output.write(checkpoint, context, result);
  return result;
}

Checkpoint open_converted(const ConvertRequest& request, const Context& context) {
  validate(request);
  const Opener opener(request.opening.aimed_at(request.selection), context);
  Checkpoint checkpoint = open_what_is_needed(request, opener);
  if (!checkpoint.provenance->file || asks_to_arrange(request)) arrange(checkpoint, request, opener);
  ConvertResult unused;
  change(checkpoint, request, unused);
  return checkpoint;
}

}  // namespace ckpt::commands
