#include "commands/transfer.hpp"

#include <algorithm>

#include "ckpt/open.hpp"

#include "commands/json.hpp"
#include "pytorch/roles.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {

Json TransferResult::json() const {
  return {{"input", input_json(input)},  {"kept", report.kept},       {"replaced", report.replaced},
          {"added", report.added},       {"dropped", report.dropped}, {"kept_elements", report.kept_elements},
          {"elements", report.elements}, {"output", output.json()}};
}

TransferResult run(const TransferRequest& request, const Context& context) {
  request.output.validate();
  const Opener opener(request.opening.aimed_at(request.selection), context);
  Selection selection = request.selection;
  selection.weights_only = selection.takes_weights() || request.output.need() == Need::weights;
  TransferResult result;
  Checkpoint& checkpoint =
      result.keep(opener.open(request.input, selection.weights_only ? Need::weights : Need::everything));
  result.input = InputSummary(checkpoint);

  TransferOptions options{.allow_mostly_new = request.allow_mostly_new};
  if (const std::optional<Location>& file = request.new_parameters) {
    options.parameters = read_parameter_groups(*file);
    checkpoint.provenance->inputs.push_back(
        {.location = *file, .files = {*file}, .role = Input::Role::settings});
  }
  if (!selection.weights_only) {
    arrange_optimizers(checkpoint, {.order = request.order, .parameters = opener.options().parameters});
    // A path that leads to one of several models keeps all that lies around that model.
    if (std::ranges::count(find_parts(checkpoint.root), plain_path(selection.at), &Part::path) > 0)
      options.at = std::exchange(selection.at, {});
  }
  select(checkpoint, selection);
  result.report = transfer(checkpoint, opener.open_other(request.fresh, Need::weights), options);
  result.output = request.output.write(checkpoint, context, result);
  return result;
}

}  // namespace ckpt::commands
