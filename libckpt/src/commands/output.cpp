#include "commands/output.hpp"

#include "base/fail.hpp"
#include "commands/json.hpp"
#include "formats/writers.hpp"

namespace ckpt::commands {
namespace {

const OutputTraits& traits_for(const Output& output) {
  return traits_of(
      output.options.format.value_or(output_format_for(output.location.value_or(Location()).name())));
}

}  // namespace

std::optional<Team> team_for(const JoinTeam& join, const Opener& opener) {
  if (!join) return std::nullopt;
  Team team = join();
  // A command line has only the name of the file.
  team.job += fmt::format("{}", opener.options().parameters.value_or(ParameterGroups()));
  return team;
}

Json Written::json() const {
  return output_json(output_format_name(saved.format), saved.tensors, saved.files, dry_run);
}

void Output::validate() const {
  if (max_shard_size && !is_folder())
    bad_request({{Action::choose_format, "to write one", "hub"}},
                "a shard size applies only to a Hub folder");
}

bool Output::is_folder() const {
  return traits_for(*this).is_folder;
}

Need Output::need() const {
  return traits_for(*this).holds_only_weights ? Need::weights : Need::everything;
}

Written Output::write(const Checkpoint& checkpoint, const Context& context, Result& result) const {
  SaveOptions saving = options;
  saving.max_shard_size = max_shard_size.value_or(saving.max_shard_size);
  saving.run = context.run;
  context.before_writing();
  Written written{.name = location ? location->name() : checkpoint.origin.name,
                  .saved = location ? save(checkpoint, *location, saving) : save_in_place(checkpoint, saving),
                  .dry_run = options.dry_run};
  result.add_notes(checkpoint.notes);
  result.add_notes(written.saved.notes);
  return written;
}

}  // namespace ckpt::commands
