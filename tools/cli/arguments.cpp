#include "arguments.hpp"

#include <sstream>

#include <CLI/CLI.hpp>

#include "ckpt/limits.hpp"
#include "ckpt/version.hpp"

#include "parse.hpp"
#include "units.hpp"

namespace ckpt::cli {
namespace {

/// Runs `take`, and puts the option and its value in front of a complaint.
void take_value(const Option& option, const std::string& text,
                const std::function<void(const std::string&)>& take) {
  try {
    take(text);
  } catch (const Error& error) {
    usage_error("{} \"{}\": {}", option.name.substr(option.name.find("--")), text, error.message());
  }
}

std::string examples_text(const Help& help) {
  std::string text = "Examples:";
  for (const std::string& example : help.examples) text += "\n  " + example;
  return text;
}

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
}

}  // namespace

void Arguments::required(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name("")->required();
}

void Arguments::required(const std::string& name, std::vector<std::string>& values, const std::string& help) {
  // Unlike a list of values, one value of many words keeps a file named "[a,b]" in one piece.
  app_->add_option(name, help)
      ->type_name("")
      ->required()
      ->type_size(1, CLI::detail::expected_max_vector_size)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&values](const std::string& text) { values.push_back(text); });
}

void Arguments::optional(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name("");
}

void Arguments::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

void Arguments::option(const Option& option, const std::function<void(const std::string&)>& take) {
  app_->add_option_function<std::string>(
          option.name, [option, take](const std::string& text) { take_value(option, text, take); },
          option.help)
      ->type_name(option.value_name);
}

void Arguments::option(const Option& option, std::string& value) {
  this->option(option, [&value](const std::string& text) { value = text; });
}

void Arguments::option(const Option& option, std::optional<std::string>& value) {
  this->option(option, [&value](const std::string& text) { value = text; });
}

void Arguments::count(const Option& option, std::optional<std::int64_t>& value, std::int64_t most) {
  this->option(option, [&value, most](const std::string& text) { value = parse_count(text, most); });
}

void Arguments::repeated(const Option& option, std::vector<std::string>& values) {
  repeated(option, [&values](const std::string& text) { values.push_back(text); });
}

void Arguments::repeated(const Option& option, const std::function<void(const std::string&)>& take) {
  app_->add_option(option.name, option.help)
      ->type_name(option.value_name)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([option, take](const std::string& text) { take_value(option, text, take); });
}

void Arguments::numbers(const Option& option, std::vector<double>& values) {
  const auto take = [&values](const std::string& text) { values.push_back(parse_real(text)); };
  app_->add_option_function<std::vector<std::string>>(
          option.name,
          [option, take](const std::vector<std::string>& texts) {
            for (const std::string& text : texts) take_value(option, text, take);
          },
          option.help)
      ->type_name(option.value_name)
      ->delimiter(',');
}

Invocation parse(std::span<char*> words, std::span<const CommandPtr> commands, std::string_view more_help) {
  CLI::App app("Reads, converts, consolidates, compares and publishes PyTorch checkpoints.", "ckpt");
  app.set_version_flag("--version", fmt::format("ckpt {}", version()));
  app.footer(std::string(more_help) + "Run 'ckpt COMMAND --help' for a command's options and examples.");
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);

  Invocation invocation;

  for (const CommandPtr& command : commands) {
    const Help help = command->help();

    CLI::App* sub =
        app.add_subcommand(help.name, help.purpose)->group("COMMANDS")->footer(examples_text(help));
    sub->preparse_callback([&](std::size_t /*words_left*/) { invocation.command = command.get(); });
    Arguments arguments(*sub);
    command->declare(arguments);
    declare_common(arguments, invocation.settings);
  }

  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    return {.answer = text.str()};
  } catch (const CLI::ParseError& error) {
    if (invocation.command != nullptr) {
      usage_error("{}; see 'ckpt {} --help'", error.what(), invocation.command->help().name);
    }
    usage_error("unknown command \"{}\"; 'ckpt --help' lists them", words[1]);
  }
  if (invocation.command == nullptr) usage_error("name a command; 'ckpt --help' lists them");
  return invocation;
}

}  // namespace ckpt::cli
