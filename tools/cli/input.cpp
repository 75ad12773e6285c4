#include "input.hpp"

#include "units.hpp"

namespace ckpt::cli {

void declare_opening(Arguments& arguments, commands::Opening& opening, const std::string& world_size_flag,
                     const std::string& parameters_flag) {
  constexpr std::int64_t kMostRanks = 1'000'000;
  OpenOptions& options = opening.options;
  arguments.in_section(Argument::Section::opening, [&] {
    arguments.option({"--tag", "TAG",
                      "Open this tag of a DeepSpeed folder, instead of the one that its 'latest' file names"},
                     options.tag);
    arguments.answers(Action::choose_tag);
    arguments.option(
        {"--step", "N|last|best",
         "Open this checkpoint of a run's folder, by its step or epoch. The default is the last whole one"},
        [&options](const std::string& text) { options.step = parse_step(text); });
    arguments.answers(Action::choose_step);
    arguments.option({parameters_flag, "FILE",
                      "Read the saved optimizer's parameter list from this JSON file: for each group, the "
                      "names of its parameters in order"},
                     opening.parameters_file);
    arguments.answers(Action::list_parameters);
    arguments.count({world_size_flag, "N",
                     "State that N ranks saved the shards. The input is refused if it has another number"},
                    options.world_size, kMostRanks);
    arguments.answers(Action::give_world_size);
    declare_bases(arguments, options.bases);
    arguments.choice<std::optional<ShardedBy>, ShardedBy>(
        "--sharded-by", options.sharded_by,
        {{"zero", ShardedBy::zero}, {"oss", ShardedBy::oss}, {"oss-unfrozen", ShardedBy::oss_unfrozen}},
        "Name the optimizer that wrote the ranks' files, if they fit more than one");
    arguments.answers(Action::give_sharded_by);
    arguments.repeated({"--split", "GLOB=AXIS[:PARTS]",
                        "Say along which axis tensor parallelism cut the tensors that match. With 0:2, each "
                        "rank holds its rows of two fused tensors, such as a gate and an up projection"},
                       [&options](const std::string& text) { options.splits.push_back(parse_split(text)); });
    arguments.answers(Action::give_split);
    arguments.flag("--allow-partial", options.allow_partial,
                   "Accept an input that is only a part of a model, such as one shard");
    arguments.answers(Action::allow_partial);
    arguments.flag("--allow-mixed", options.allow_mixed,
                   "Accept shards that seem to come from different saves");
    arguments.answers(Action::allow_mixed);
    arguments.flag("--drop-metadata", options.drop_metadata,
                   "Leave out the __metadata__ of a safetensors input");
    arguments.answers(Action::drop_metadata);
  });
}

void declare_bases(Arguments& arguments, std::vector<Location>& bases) {
  arguments.repeated({"--base", "EARLIER",
                      "Say where the base of a packed input is, if it is not beside it. Repeat this for each "
                      "moved base of a chain"},
                     bases);
  arguments.answers(Action::give_base);
}

}  // namespace ckpt::cli
