#include "commands/average.hpp"

#include <algorithm>
#include <map>

#include "ckpt/select.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands/json.hpp"
#include "io/locations.hpp"
#include "ops/selector.hpp"
#include "pytorch/names.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {
namespace {

/// The last or the best checkpoints of a run, oldest first.
std::vector<Location> chosen_from_run(const AverageRequest& request, const Opener& opener, Result& result) {
  if (request.inputs.size() != 1 || (request.best && (request.last || opener.options().step)))
    bad_request("give one run's folder, and choose either its last checkpoints or its best ones");
  const Checkpoint opened = opener.open(request.inputs.front(), Need::weights);
  if (!opened.provenance->run)
    fail(ErrorKind::bad_request, request.inputs.front().name(),
         "it is not the output folder of a run, so it has no last or best checkpoints; name the files to "
         "average");
  const Run& run = *opened.provenance->run;
  const auto count = static_cast<std::size_t>(request.last.value_or(request.best.value_or(0)));
  std::vector<Location> locations;
  Names names;
  for (const RunEntry* entry : in_file(
           run.folder, [&] { return request.last ? last_entries(run, count) : best_entries(run, count); }))
    locations.push_back(in_store_of(request.inputs.front(), run.folder) / names.emplace_back(entry->name));
  std::ranges::copy_if(opened.notes, std::back_inserter(result.notes),
                       [](const Note& note) { return note.level == Note::Level::warning; });
  result.notes.push_back({Note::Level::info, "chose " + list_some(names, names.size())});
  return locations;
}

/// Typing one path twice is plain to see, but a link such as timm's last.pth.tar is not.
void require_no_second_name(std::span<const Location> locations, std::span<const Checkpoint> inputs) {
  std::map<std::string, Location> by_identity;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Location file = in_store_of(locations[index], inputs[index].origin.name);
    const std::string identity = entry_at(file).value_or(StoreEntry()).identity;
    const Location& first = by_identity.emplace(identity, file).first->second;
    if (!identity.empty() && absolute(first).name() != absolute(file).name())
      bad_request(
          "{} and {} are one file under two names, which would count twice; leave one out, or give one name "
          "twice if you mean that",
          first.name(), file.name());
  }
}

}  // namespace

Json AverageResult::json() const {
  Json origins = Json::array();
  for (const InputSummary& input : inputs) origins.push_back(input_json(input));
  return {{"inputs", origins}, {"output", output.json()}};
}

AverageResult run(const AverageRequest& request, const Context& context) {
  request.output.validate();
  AverageResult result;
  Opening opening = request.opening.aimed_at(request.selection);
  std::vector<Location> locations = request.inputs;
  if (request.last || request.best) {
    locations = chosen_from_run(request, Opener(opening, context), result);
    opening.options.step.reset();
  }
  const Opener opener(opening, context);
  Selection selection = request.selection;
  selection.weights_only = true;
  Selector selector(selection, locations.size());
  std::vector<Checkpoint> inputs;
  for (const Location& location : locations) {
    Checkpoint& input = inputs.emplace_back(opener.open_one_of_several(location, Need::weights));
    result.inputs.emplace_back(input);
    selector.apply(input);
  }
  opener.require_options_used(inputs);
  require_no_second_name(locations, inputs);

  result.output = request.output.write(average(inputs, request.options), context, result);
  for (const Checkpoint& input : inputs) result.add_notes(input.notes);
  return result;
}

}  // namespace ckpt::commands
