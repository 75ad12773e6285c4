#include "input.hpp"

#include <filesystem>

#include "ckpt/roles.hpp"
#include "ckpt/text.hpp"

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
  });
}

std::optional<ParameterGroups> Input::parameters() const {
  if (!parameters_file_) return std::nullopt;
  return read_parameter_groups(*parameters_file_);
}

OpenOptions Input::options(Console& console) const {
  return {.tag = tag_,
          .parameters = parameters(),
          .world_size = world_size_,
          .run = console.run_options(),
          .base = base_};
}

Checkpoint Input::open(const std::string& path, Need need, Console& console) const {
  if (path == "-") usage_error("a checkpoint cannot be read from a pipe; save it to a file first");
  OpenOptions options = this->options(console);
  options.skip_optimizer = need == Need::weights;
  if (std::error_code ignored;
      several_ && !std::filesystem::is_directory(path, ignored) && !path.ends_with(".ckz")) {
    options.tag.reset();
    options.world_size.reset();
  }
  try {
    return ckpt::open(path, options);
  } catch (const Error& error) {
    if (need != Need::what_is_settled || error.kind() != ErrorKind::ambiguous) throw;
    options.skip_optimizer = true;
    Checkpoint checkpoint = ckpt::open(path, options);
    checkpoint.warn("the optimizer state is left out: " + error.message());
    return checkpoint;
  }
}

std::string origin_text(const Checkpoint& checkpoint) {
  const Origin& origin = checkpoint.origin;
  std::string text = fmt::format("{}: {}", origin.name, origin.layout);
  if (origin.world_size) text += ", " + counted(static_cast<std::uint64_t>(*origin.world_size), "rank");
  if (const auto step = training_step(checkpoint.root)) text += fmt::format(", step {}", *step);
  return text;
}

}  // namespace ckpt::cli
