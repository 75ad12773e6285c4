#include "commands/convert.hpp"

#include <algorithm>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "commands/json.hpp"
#include "commands/rename.hpp"
#include "pytorch/roles.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {
namespace {

bool selects_weights(const ConvertRequest& request) {
  return request.weights_only || request.averaged;
}

bool writes_only_weights(const ConvertRequest& request) {
  return selects_weights(request) || request.output.need() == Need::weights;
}

void validate(const ConvertRequest& request) {
  request.output.validate();
  if (!request.strip_prefix && (request.stripping.anywhere || request.stripping.keep_inner_modules))
    bad_request({{Action::strip_prefix, "to remove them"}},
                "the options for `module` in the middle of a key have no effect unless the wrapper prefixes "
                "are removed");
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
  if (selects_weights(request)) return opener.open(request.input, Need::weights);
  // A glob may name the optimizer even where the output has no place for it.
  if (writes_only_weights(request))
    return opener.open(request.input, request.at.empty() && request.filter.empty()
                                          ? Need::weights
                                          : Need::what_is_unambiguous);
  if (request.at.empty()) return opener.open(request.input, Need::everything);
  // Ambiguous optimizer state is no obstacle if the path leads to weights.
  Checkpoint checkpoint = opener.open(request.input, Need::what_is_unambiguous);
  const auto is_the_subtree = [&](const Part& part) { return part.path == plain_path(request.at); };
  if (!checkpoint.provenance->is_optimizer_left_out ||
      std::ranges::any_of(find_parts(checkpoint.root), is_the_subtree))
    return checkpoint;
  return opener.open(request.input, Need::everything);
}

/// Optimizers are arranged first, while the model that names their parameters is still there.
void arrange(Checkpoint& checkpoint, const ConvertRequest& request, const Opener& opener) {
  if (writes_only_weights(request)) return;
  ArrangeOptions arrangement = request.arrangement;
  arrangement.parameters = opener.options().parameters;
  if (std::ranges::any_of(find_parts(value_at(checkpoint.root, request.at), Role::optimizer),
                          [&](const Part& part) { return !request.filter.excludes(part.path); })) {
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

void select(Checkpoint& checkpoint, const ConvertRequest& request) {
  if (selects_weights(request) ||
      (writes_only_weights(request) && must_extract_weights(checkpoint, request.at))) {
    select_weights(checkpoint, request.averaged, request.at);
  } else {
    select_subtree(checkpoint, request.at);
  }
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
  const Opener opener(request.opening.aimed_at(request.at, request.averaged), context);
  Output output = request.output;
  output.options.team = team_for(request.join, opener);
  ConvertResult result;
  Checkpoint& checkpoint = result.keep(open_what_is_needed(request, opener));
  result.input = InputSummary(checkpoint);
  result.found = summarize(checkpoint.root).totals;

  arrange(checkpoint, request, opener);
  select(checkpoint, request);
  // Scales leave with their weights, so a filter does not have to name them.
  if (request.dequantize)
    result.dequantized =
        dequantize(checkpoint, {request.dtype, request.block_size, request.casting.allow_overflow});
  if (!request.filter.empty()) select_entries(checkpoint, request.filter);
  if (request.safe) result.simplified = make_safe(checkpoint);
  if (request.strip_prefix) result.renamed = strip_prefix(checkpoint, request.stripping);
  if (request.to_cpu) move_to_cpu(checkpoint);
  if (request.dtype) result.cast = cast(checkpoint, *request.dtype, request.casting);
  result.output = output.write(checkpoint, context, result);
  return result;
}

}  // namespace ckpt::commands
