#include "commands/transfer.hpp"

#include "base/fail.hpp"
#include "commands/json.hpp"

namespace ckpt::commands {
namespace {

/// The list of the new model's parameters describes the old one's shards only if no parameter came or went.
Checkpoint open_for_transfer(const TransferRequest& request, const Opener& opener, const Context& context) {
  const Need need = request.selection.takes_weights() ? Need::weights : request.output.need();
  Opening without_list = request.opening.aimed_at(request.selection);
  without_list.parameters_file.reset();
  without_list.options.parameters.reset();
  try {
    return Opener(without_list, context).open(request.input, need);
  } catch (const Error& error) {
    if (!opener.options().parameters || !has_remedy(error, Action::list_parameters)) throw;
    return opener.open(request.input, need);
  }
}

}  // namespace

Json TransferResult::json() const {
  return {{"input", input_json(input)},  {"kept", report.kept},       {"replaced", report.replaced},
          {"added", report.added},       {"dropped", report.dropped}, {"kept_elements", report.kept_elements},
          {"elements", report.elements}, {"output", output.json()}};
}

TransferResult run(const TransferRequest& request, const Context& context) {
  request.output.validate();
  const Opener opener(request.opening.aimed_at(request.selection), context);
  TransferResult result;
  Checkpoint& checkpoint = result.keep(open_for_transfer(request, opener, context));
  opener.protect_parameters_file(checkpoint);
  result.input = InputSummary(checkpoint);

  Selection selection = request.selection;
  selection.weights_only = selection.weights_only || request.output.need() == Need::weights;
  if (!selection.takes_weights()) arrange_optimizers(checkpoint, {.order = request.order});
  select(checkpoint, selection);
  result.report = transfer(checkpoint, opener.open_other(request.fresh, Need::weights),
                           {request.allow_mostly_new, opener.options().parameters});
  result.output = request.output.write(checkpoint, context, result);
  return result;
}

}  // namespace ckpt::commands
