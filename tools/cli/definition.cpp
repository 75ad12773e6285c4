#include "definition.hpp"

#include "ckpt/limits.hpp"

#include "units.hpp"

namespace ckpt::cli {
namespace {

void take_limit(const std::string& text) {
  const std::size_t equals = text.find('=');
  const std::optional<Limit> limit = limit_from_name(text.substr(0, equals));
  if (!limit || equals == std::string::npos)
    usage_error("expected NAME=N, with the name depth, pickle-bytes, nodes, rank, inflation or expansion");
  set_limit(*limit, static_cast<std::uint64_t>(parse_count(text.substr(equals + 1), INT64_MAX)));
}

void declare_common(Arguments& arguments, Settings& settings) {
  constexpr std::int64_t kMostThreads = 256;
  arguments.flag("--json", settings.json, "Print the result as JSON");
  arguments.flag("-q,--quiet", settings.quiet, "Print no progress, notes or reports");
  arguments.count({"--threads", "N", "How many threads move data (default: one per core, 2 to 8)"},
                  settings.threads, kMostThreads);
  arguments.option({"--memory", "SIZE", "The most for those threads' buffers, which may mean fewer of them"},
                   [&settings](const std::string& text) { settings.memory = parse_size(text); });
  arguments.repeated({"--limit", "NAME=N", "Raise a limit on what a file may ask for, as an error suggests"},
                     take_limit);
  arguments.flag("-h,--help", settings.help, "Print the command's help");
}

}  // namespace

Definition::Definition(Command& command, Settings& settings) : help(command.help()) {
  Arguments declared;
  command.declare(declared);
  declared.in_section(Argument::Section::common, [&] { declare_common(declared, settings); });
  arguments = declared.all();
}

std::string Definition::usage() const {
  std::string text = "ckpt " + help.name;
  for (const Argument& argument : arguments) {
    if (argument.is_positional()) text += " " + argument.synopsis();
  }
  return text + " [options]";
}

}  // namespace ckpt::cli
