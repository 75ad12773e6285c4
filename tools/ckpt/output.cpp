#include "output.hpp"

#include "base/text.hpp"
#include "formats/writers.hpp"

namespace ckpt::cli {
namespace {

constexpr const char* kOutputHelp =
    "The output file. A name ending in .safetensors selects safetensors, and any other selects torch.save";

}  // namespace

void require_no_pipe(const Location& output) {
  if (output.name() == "-") usage_error("a checkpoint cannot be written to a pipe; name a file");
}

std::uint64_t total_size(std::span<const FileEntry> files) {
  std::uint64_t bytes = 0;
  for (const FileEntry& file : files) bytes += file.size;
  return bytes;
}

std::string written_text(const commands::Written& written) {
  const Saved& saved = written.saved;
  return fmt::format("{} {}: {}, {}{}", written.dry_run ? "would write" : "wrote", written.name,
                     counted(saved.tensors, "tensor"), size_text(total_size(saved.files)),
                     traits_of(saved.format).is_folder ? " in " + counted(saved.files.size(), "file") : "");
}

void OutputArguments::declare(Arguments& arguments) {
  offers_in_place_ = true;
  arguments.optional("OUT", path_, kOutputHelp);
  declare_flags(arguments);
}

void OutputArguments::declare_without_in_place(Arguments& arguments) {
  arguments.required("OUT", path_, kOutputHelp);
  declare_flags(arguments);
}

void OutputArguments::declare_as_option(Arguments& arguments) {
  arguments.option({"-o,--output", "OUT", kOutputHelp}, path_);
  declare_flags(arguments);
}

void OutputArguments::declare_flags(Arguments& arguments) {
  arguments.in_section(Argument::Section::writing, [&] {
    if (offers_in_place_) {
      arguments.flag("--in-place", in_place_, "Replace the input file, instead of writing OUT");
      arguments.answers(Action::save_in_place);
    }
    arguments.choice<std::optional<OutputFormat>, OutputFormat>(
        "--format", output_.options.format,
        {{"torch", OutputFormat::torch},
         {"safetensors", OutputFormat::safetensors},
         {"hub", OutputFormat::hub}},
        "Write this format, whatever the output's name. 'hub' is a Hugging Face folder of safetensors "
        "shards");
    arguments.answers(Action::choose_format);
    arguments.flag("--reflink", output_.options.reflink,
                   "Share disk blocks with the input instead of copying them, on XFS or Btrfs");
    arguments.size(
        {"--max-shard-size", "SIZE", "Limit each shard of a Hub folder to SIZE. The default is 5GB"},
        output_.max_shard_size);
    declare_writing_flags(arguments, output_.options);
  });
}

commands::Output OutputArguments::parsed() const {
  if (in_place_ && !path_.empty()) usage_error("give an output or --in-place, not both");
  if (!in_place_ && path_.empty())
    usage_error("name an output{}", offers_in_place_ ? ", or pass --in-place" : " with -o");
  require_no_pipe(path_);
  commands::Output output = output_;
  if (!in_place_) output.location = path_;
  return output;
}

}  // namespace ckpt::cli
