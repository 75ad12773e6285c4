#include "input.hpp"

#include <filesystem>

#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"

#include "workflows/open.hpp"

namespace ckpt::cli {

void Input::declare(Arguments& arguments, const std::string& world_size_flag) {
  constexpr std::int64_t kMostRanks = 1'000'000;
  arguments.in_section(Argument::Section::opening, [&] {
    arguments.option({"--tag", "TAG", "Open this tag of a DeepSpeed folder, not the one that 'latest' names"},
                     tag_);
    arguments.option(
        {"--params", "FILE", "JSON that lists each optimizer group's parameters by name, in order"},
        parameters_file_);
    arguments.count({world_size_flag, "N", "Refuse unless the shards are those of N ranks"}, world_size_,
                    kMostRanks);
    arguments.option({"--base", "EARLIER", "What a packed file was packed against, if that is not beside it"},
                     base_);
    arguments.choice<std::optional<ShardedBy>, ShardedBy>(
        "--sharded-by", sharded_by_,
        {{"zero", ShardedBy::zero}, {"oss", ShardedBy::oss}, {"oss-unfrozen", ShardedBy::oss_unfrozen}},
        "Which optimizer wrote the ranks' files, if they fit several");
    arguments.flag("--allow-partial", allow_partial_,
                   "Accept an input that is only a part of a model, such as one shard");
    arguments.flag("--allow-mixed", allow_mixed_, "Accept shards that seem to come from different saves");
    arguments.flag("--drop-metadata", drop_metadata_, "Leave out the __metadata__ of a safetensors input");
  });
}

std::optional<ParameterGroups> Input::parameters() const {
  if (!parameters_file_) return std::nullopt;
  return read_parameter_groups(*parameters_file_);
}

OpenOptions Input::options(Console& console) const {
  return {.tag = tag_,
          .parameters = parameters(),
          .sharded_by = sharded_by_,
          .world_size = world_size_,
          .allow_partial = allow_partial_,
          .allow_mixed = allow_mixed_,
          .drop_metadata = drop_metadata_,
          .run = console.run_options(),
          .base = base_};
}

Checkpoint Input::open(const std::string& path, Need need, Console& console) const {
  Checkpoint checkpoint = open_one_of_several(path, need, console);
  require_options_used(std::span(&checkpoint.origin, 1), console);
  return checkpoint;
}

Checkpoint Input::open_one_of_several(const std::string& path, Need need, Console& console) const {
  if (path == "-") usage_error("a checkpoint cannot be read from a pipe; save it to a file first");
  OpenOptions options = this->options(console);
  options.skip_optimizer = need == Need::weights;
  if (need == Need::anything) options.allow_partial = options.allow_mixed = true;
  try {
    return ckpt::open_one_of_several(path, options);
  } catch (const Error& error) {
    if (need == Need::everything || need == Need::weights || error.kind() != ErrorKind::ambiguous) throw;
    options.skip_optimizer = true;
    Checkpoint checkpoint = ckpt::open_one_of_several(path, options);
    checkpoint.warn("the optimizer state is left out: " + error.message());
    checkpoint.origin.is_optimizer_left_out = true;
    return checkpoint;
  }
}

void Input::require_options_used(std::span<const Origin> inputs, Console& console) const {
  ckpt::require_options_used(inputs, options(console));
}

Checkpoint Input::open_other(const std::string& path, Need need, Console& console) const {
  Input other;
  other.allow_partial_ = allow_partial_;
  other.allow_mixed_ = allow_mixed_;
  return other.open(path, need, console);
}

std::string origin_text(const Checkpoint& checkpoint) {
  const Origin& origin = checkpoint.origin;
  std::string text = fmt::format("{}: {}", origin.name, origin.layout);
  if (origin.world_size) text += ", " + counted(static_cast<std::uint64_t>(*origin.world_size), "rank");
  if (const auto step = training_step(checkpoint.root)) text += fmt::format(", step {}", *step);
  return text;
}

}  // namespace ckpt::cli
