#include "commands/reshard.hpp"

#include <utility>

#include "base/fail.hpp"
#include "commands/json.hpp"
#include "formats/writers.hpp"

namespace ckpt::commands {

Json ReshardResult::json() const {
  return {{"input", input_json(input)},
          {"output", output_json(shard_layout_name(layout), output.tensors, output.files, dry_run)},
          {"recipe", output.recipe}};
}

ReshardResult run(const ReshardRequest& request, const Context& context) {
  if (!request.at.empty() && !request.weights_only)
    bad_request({{Action::weights_only, "to write that model alone"},
                 {Action::exclude, "to drop the other models and keep the optimizer"}},
                "one model can be chosen by its path only if the optimizer is left out");
  if (request.max_shard_size && !traits_of(request.options.layout).takes_shard_size)
    bad_request({{Action::choose_layout, "to write one", "dcp"}},
                "a shard size applies only to a DCP folder");
  const Opener opener(request.opening, context);
  ReshardOptions options = request.options;
  options.parameters = opener.options().parameters;
  options.save.max_shard_size = request.max_shard_size.value_or(options.save.max_shard_size);
  options.save.team = team_for(request.join, opener);
  options.save.run = context.run;

  ReshardResult result;
  Checkpoint& checkpoint =
      result.keep(opener.open(request.input, request.weights_only ? Need::weights : Need::everything));
  result.input = InputSummary(checkpoint);
  if (!request.filter.empty()) select_entries(checkpoint, request.filter);
  if (request.weights_only) {
    select_weights(checkpoint, /*averaged=*/false, request.at);
    const Value weights = std::exchange(checkpoint.root, checkpoint.tree.dict());
    checkpoint.tree.set(checkpoint.root, "model", weights);
  }
  context.before_writing();
  result.output = reshard(checkpoint, request.output, options);
  result.layout = options.layout;
  result.dry_run = options.save.dry_run;
  result.add_notes(checkpoint.notes);
  return result;
}

}  // namespace ckpt::commands
