#include "output.hpp"

#include "ckpt/text.hpp"

#include "json.hpp"
#include "signals.hpp"
#include "units.hpp"

namespace ckpt::cli {

std::uint64_t total_size(std::span<const FileEntry> files) {
  std::uint64_t bytes = 0;
  for (const FileEntry& file : files) bytes += file.size;
  return bytes;
}

void declare_dtype(Arguments& arguments, std::optional<DType>& dtype) {
  arguments.option({"--dtype", "DTYPE", "Cast floating-point tensors, such as to bfloat16"},
                   [&dtype](const std::string& text) { dtype = parse_dtype(text); });
  arguments.suggest({"bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"});
}

void declare_parameter_order(Arguments& arguments, ParameterOrder& order) {
  arguments.choice<ParameterOrder>(
      "--param-order", order, {{"saved", ParameterOrder::saved}, {"model", ParameterOrder::model}},
      "The order of each optimizer group's parameters (default: the training script's)");
}

void declare_allow_unmatched(Arguments& arguments, Filter& filter) {
  arguments.flag("--allow-unmatched", filter.allow_unmatched, "Go on if a glob matches no entry");
}

void declare_accept_zeros(Arguments& arguments, bool& accept) {
  arguments.flag("--accept-zeros", accept,
                 "Take long runs of zeros for true values, and not for an unfinished copy");
}

void require_no_pipe(const std::string& output) {
  if (output == "-") usage_error("a checkpoint cannot be written to a pipe; name a file");
}

void Output::declare(Arguments& arguments) {
  offers_in_place_ = true;
  arguments.optional("OUT", path_, "The file to write: safetensors if it ends so, and else torch.save");
  declare_flags(arguments);
}

void Output::declare_without_in_place(Arguments& arguments) {
  arguments.required("OUT", path_, "The file to write: safetensors if it ends so, and else torch.save");
  declare_flags(arguments);
}

void Output::declare_as_option(Arguments& arguments) {
  arguments.option(
      {"-o,--output", "OUT", "The file to write: safetensors if it ends so, and else torch.save"}, path_);
  declare_flags(arguments);
}

void Output::declare_flags(Arguments& arguments) {
  arguments.in_section(Argument::Section::writing, [&] {
    if (offers_in_place_)
      arguments.flag("--in-place", in_place_, "Replace the input file, instead of writing OUT");
    arguments.choice<std::optional<OutputFormat>, OutputFormat>(
        "--format", options_.format,
        {{"torch", OutputFormat::torch},
         {"safetensors", OutputFormat::safetensors},
         {"hub", OutputFormat::hub}},
        "Write this format, whatever the name; 'hub' is a folder of shards with an index");
    arguments.option({"--max-shard-size", "SIZE", "The largest shard of a Hub folder (default: 5GB)"},
                     [this](const std::string& text) {
                       options_.max_shard_size = parse_size(text);
                       has_shard_size_ = true;
                     });
    declare_writing_flags(arguments, options_);
  });
}

void Output::validate() const {
  if (in_place_ && !path_.empty()) usage_error("give an output or --in-place, not both");
  if (!in_place_ && path_.empty())
    usage_error("name an output{}", offers_in_place_ ? ", or pass --in-place" : " with -o");
  require_no_pipe(path_);
  if (has_shard_size_ && format() != OutputFormat::hub) usage_error("--max-shard-size needs --format hub");
}

OutputFormat Output::format() const {
  return options_.format.value_or(output_format_for(path_));
}

Need Output::need() const {
  return format() == OutputFormat::torch ? Need::everything : Need::weights;
}

Saved Output::write(const Checkpoint& checkpoint, Console& console) const {
  SaveOptions options = options_;
  options.run = console.run_options();
  Saved saved;
  {
    const DeferredSignals deferred;
    saved = in_place_ ? save_in_place(checkpoint, options) : save(checkpoint, path_, options);
  }
  console.notes(checkpoint.notes);
  console.notes(saved.notes);
  return saved;
}

std::string Output::text(const Saved& saved) const {
  const std::string files =
      saved.format == OutputFormat::hub ? " in " + counted(saved.files.size(), "file") : "";
  return fmt::format("{} {}: {}, {}{}", options_.dry_run ? "would write" : "wrote",
                     in_place_ ? saved.files.front().name : path_, counted(saved.tensors, "tensor"),
                     size_text(total_size(saved.files)), files);
}

Json Output::json(const Saved& saved) const {
  return {{"format", output_format_name(saved.format)},
          {"tensors", saved.tensors},
          {"files", files_json(saved.files)},
          {"dry_run", options_.dry_run}};
}

}  // namespace ckpt::cli
