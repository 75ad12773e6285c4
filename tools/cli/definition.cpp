#include "definition.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include "io/limits.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

void take_limit(const std::string& text, Limits& limits) {
  const std::size_t equals = text.find('=');
  const auto* named = std::ranges::find(kLimitNames, text.substr(0, equals), &NamedLimit::name);
  if (named == kLimitNames.end() || equals == std::string::npos)
    usage_error("expected NAME=N, where NAME is one of {}",
                fmt::join(kLimitNames | std::views::transform(&NamedLimit::name), ", "));
  limits.*named->limit = static_cast<std::uint64_t>(parse_count(text.substr(equals + 1), INT64_MAX));
}

void declare_common(Arguments& arguments, Settings& settings) {
  constexpr std::int64_t kMostThreads = 256;
  arguments.flag("--json", settings.json, "Print the result as JSON");
  arguments.flag("-q,--quiet", settings.quiet, "Print no progress, notes or reports");
  arguments.count(
      {"--threads", "N", "Move data with N threads. The default is one for each core, from 2 to 32"},
      settings.threads, kMostThreads);
  arguments.size(
      {"--memory", "SIZE", "Use at most SIZE for the threads' buffers, with fewer threads if need be"},
      settings.memory);
  arguments.repeated({"--limit", "NAME=N",
                      "Raise one of the limits that guard against malicious files. The error that reports a "
                      "limit gives its name"},
                     [&settings](const std::string& text) { take_limit(text, settings.limits); });
  arguments.answers(Action::raise_limit);
  arguments.flag("--no-sign-request", settings.no_sign_request,
                 "Use s3:// without credentials, as public buckets allow");
  arguments.answers(Action::skip_signing);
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
