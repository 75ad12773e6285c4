#include "commands/average.hpp"

#include "ckpt/select.hpp"

#include "commands/json.hpp"

namespace ckpt::commands {

Json AverageResult::json() const {
  Json origins = Json::array();
  for (const InputSummary& input : inputs) origins.push_back(input_json(input));
  return {{"inputs", origins}, {"output", output.json()}};
}

AverageResult run(const AverageRequest& request, const Context& context) {
  request.output.validate();
  const Opener opener(request.opening.aimed_at(request.at), context);
  std::vector<Checkpoint> inputs;
  for (const Location& location : request.inputs)
    select_weights(inputs.emplace_back(opener.open_one_of_several(location, Need::weights)),
                   /*averaged=*/false, request.at);
  opener.require_options_used(inputs);
  AverageResult result;
  result.output = request.output.write(average(inputs, request.options), context, result);
  for (const Checkpoint& input : inputs) {
    result.inputs.emplace_back(input);
    result.add_notes(input.notes);
  }
  return result;
}

}  // namespace ckpt::commands
