#include "commands/input.hpp"

#include "ckpt/roles.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tree/provenance.hpp"
#include "workflows/open.hpp"

namespace ckpt::commands {
namespace {

Checkpoint open_as_needed(const Location& location, OpenOptions options, Need need) {
  if (location.name() == "-") bad_request("a checkpoint cannot be read from a pipe; save it to a file first");
  options.skip_optimizer = need == Need::weights;
  if (need == Need::anything) options.allow_partial = options.allow_mixed = true;
  try {
    return open_one_of_several(location, options);
  } catch (const Error& error) {
    const bool is_only_the_optimizer =
        error.kind() == ErrorKind::ambiguous ||
        (error.kind() == ErrorKind::unsupported && has_remedy(error, Action::weights_only));
    if (need == Need::everything || need == Need::weights || !is_only_the_optimizer) throw;
    options.skip_optimizer = true;
    Checkpoint checkpoint = open_one_of_several(location, options);
    Remedies remedies = error.remedies();
    std::erase_if(remedies, [](const Remedy& remedy) { return remedy.action == Action::weights_only; });
    checkpoint.warn("the optimizer state is left out: " + describe(error, error.where()),
                    std::move(remedies));
    checkpoint.provenance->is_optimizer_left_out = true;
    return checkpoint;
  }
}

/// Whether the remedy is one of the options that only the command's main input gets.
bool is_for_main_input(const Remedy& remedy) {
  return remedy.action != Action::allow_partial && remedy.action != Action::allow_mixed &&
         remedy.action != Action::raise_limit && remedy.action != Action::recover;
}

}  // namespace

bool Opening::is_default() const {
  return !parameters_file && !options.parameters && !options.tag && !options.step && !options.sharded_by &&
         !options.world_size && options.bases.empty() && !options.allow_partial && !options.allow_mixed &&
         !options.drop_metadata && options.splits.empty();
}

Opening Opening::aimed_at(const Selection& selection) const {
  Opening aimed = *this;
  aimed.options.at = selection.at;
  aimed.options.averaged = selection.averaged;
  return aimed;
}

Opener::Opener(const Opening& opening, const Context& context)
    : options_(opening.options), parameters_file_(opening.parameters_file) {
  if (parameters_file_) options_.parameters = read_parameter_groups(*parameters_file_);
  options_.run = context.run;
  options_.limits = context.limits;
}

Checkpoint Opener::open(const Location& location, Need need) const {
  Checkpoint checkpoint = open_one_of_several(location, need);
  require_options_used(std::span(&checkpoint, 1));
  return checkpoint;
}

Checkpoint Opener::open_one_of_several(const Location& location, Need need) const {
  Checkpoint checkpoint = open_as_needed(location, options_, need);
  protect_parameters_file(checkpoint);
  return checkpoint;
}

void Opener::require_options_used(std::span<const Checkpoint> inputs) const {
  ckpt::require_options_used(inputs, options_);
}

Checkpoint Opener::open_other(const Location& location, Need need) const {
  OpenOptions shared{.allow_partial = options_.allow_partial, .allow_mixed = options_.allow_mixed};
  shared.run = options_.run;
  shared.limits = options_.limits;
  try {
    return open_as_needed(location, shared, need);
  } catch (const Error& error) {
    Remedies remedies = error.remedies();
    std::erase_if(remedies, is_for_main_input);
    throw with_remedies(error, std::move(remedies));
  }
}

void Opener::protect_parameters_file(Checkpoint& checkpoint) const {
  if (parameters_file_)
    checkpoint.provenance->inputs.push_back(
        {.location = *parameters_file_, .files = {*parameters_file_}, .role = Input::Role::settings});
}

InputSummary::InputSummary(const Checkpoint& checkpoint)
    : origin(checkpoint.origin), step(training_step(checkpoint.root)) {}

std::string InputSummary::text() const {
  std::string line = fmt::format("{}: {}", origin.name, origin.layout);
  if (origin.world_size) line += ", " + counted(static_cast<std::uint64_t>(*origin.world_size), "rank");
  if (step) line += fmt::format(", step {}", *step);
  return line;
}

}  // namespace ckpt::commands
