// The one file that includes CLI11, which is slow to compile.
#include "parse.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include <CLI/CLI.hpp>
#include <unistd.h>

#include "ckpt/version.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "definition.hpp"
#include "urls.hpp"
#include "wrap.hpp"

namespace ckpt::cli {
namespace {

using Arity = Argument::Arity;
using Words = std::span<const std::string>;

std::size_t help_width() {
  return terminal_width(STDOUT_FILENO).value_or(80);
}

bool is_help(const std::string& word) {
  return word == "--help" || word == "-h" || word == "help";
}

std::string did_you_mean(const std::string& word, Words known) {
  const std::optional<std::string> meant = nearest(word, known);
  return meant ? fmt::format("; did you mean '{}'?", *meant) : "";
}

/// Puts the option and its value in front of a complaint.
void take_value(const Argument& argument, const std::string& text) {
  try {
    argument.take(text);
  } catch (const Error& error) {
    throw with_context(error, {}, fmt::format("{} \"{}\"", argument.name, text));
  }
}

/// "5GB" is 5 * 1000^3, as on the Hub, and "5GiB" is 5 * 1024^3.
std::map<std::string, double> size_units() {
  return {{"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},    {"tb", 1e12},
          {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
}

void add_to(CLI::App& app, const Argument& argument) {
  const std::string names =
      argument.short_name.empty() ? argument.name : argument.short_name + "," + argument.name;
  if (argument.arity == Arity::none) {
    app.add_flag(names, *argument.flag);
    return;
  }
  CLI::Option* option =
      app.add_option(names)->each([&argument](const std::string& text) { take_value(argument, text); });
  option->type_name(argument.value_name);
  if (argument.is_size) option->transform(CLI::AsNumberWithUnit(size_units()));
  if (argument.arity == Arity::repeated || argument.arity == Arity::numbers)
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (argument.arity == Arity::numbers) option->delimiter(',');
  if (!argument.is_positional()) {
    if (argument.arity == Arity::one_or_none) option->expected(0, 1);
  } else if (argument.arity != Arity::one_or_none) {
    option->required();
    // We take the words after the first ourselves, since CLI11 would split a file named "[a,b]".
    if (argument.arity == Arity::repeated) app.allow_extras();
  }
}

[[noreturn]] void refuse_option(const std::string& word, const Definition& command) {
  const std::string name = word.substr(0, word.find('='));
  std::vector<std::string> known;
  for (const Argument& argument : command.arguments) {
    if (!argument.is_positional()) known.push_back(argument.name.substr(2));
  }
  const std::optional<std::string> meant =
      nearest(name.substr(std::min(name.find_first_not_of('-'), name.size())), known);
  if (meant) usage_error("'{}' has no option {}; did you mean --{}?", command.help.name, name, *meant);
  usage_error("'{0}' has no option {1}; see 'ckpt {0} --help'", command.help.name, name);
}

/// The words that CLI11 had no place for. Throws if one is an option.
std::vector<std::string> spare_words(const CLI::App& app, const Definition& command) {
  std::vector<std::string> words = app.remaining();
  const auto mark = std::ranges::find(words, "--");
  for (const std::string& word : std::span(words.begin(), mark)) {
    if (word.size() > 1 && word.starts_with('-') && !parse_number<double>(word)) refuse_option(word, command);
  }
  if (mark != words.end()) words.erase(mark);
  return words;
}

void parse_arguments(Words words, const Definition& command) {
  CLI::App app;
  app.set_help_flag();
  for (const Argument& argument : command.arguments) add_to(app, argument);
  std::vector<std::string> backwards(words.rbegin(), words.rend());
  try {
    app.parse(backwards);
  } catch (const CLI::ParseError& error) {
    std::ignore = spare_words(app, command);
    usage_error("{}; the usage is '{}'", without_secrets(error.what(), words), command.usage());
  }
  for (const Argument& argument : command.arguments) {
    // CLI11 passes over an option whose value was left out.
    if (argument.arity == Arity::one_or_none && app[argument.name]->results() == std::vector<std::string>{""})
      argument.take("");
    if (argument.arity == Arity::repeated && argument.is_positional())
      std::ranges::for_each(spare_words(app, command), argument.take);
  }
}

/// Help needs no other argument to be right. It must stand before a `--`.
bool asks_for_help(Words words) {
  return std::any_of(words.begin(), std::ranges::find(words, "--"),
                     [](const std::string& word) { return is_help(word) && word != "help"; });
}

std::string generate(Words words, Definitions commands) {
  const std::string what = words.size() == 2 ? words[1] : "";
  if (what == "man") return man_page(commands);
  if (what == "bash") return bash_completions(commands);
  if (what == "zsh") return zsh_completions(commands);
  usage_error("--generate takes one of man, bash and zsh");
}

/// For a command line that does not begin with a command.
std::string answer(Words words, Definitions commands) {
  if (words.empty()) usage_error("name a command; 'ckpt --help' lists them");
  const std::string& first = words.front();
  if (first == "--version") return fmt::format("ckpt {}\n", version());
  if (first == "--generate") return generate(words, commands);
  std::vector<std::string> known;
  for (const Definition& command : commands) {
    const bool comes_later = std::ranges::count(words, command.help.name) > 0;
    if (comes_later && is_help(first)) return command_help(command, help_width());
    if (comes_later && first.starts_with('-'))
      usage_error("put {} after the command, as in 'ckpt {} {}'", first, command.help.name, first);
    known.push_back(command.help.name);
  }
  if (first == "help" && words.size() > 1) return answer(words.subspan(1), commands);
  if (is_help(first)) return program_help(commands, help_width());
  known.insert(known.end(), {"--help", "--version", "--generate"});
  std::string hint = did_you_mean(first, known);
  if (std::error_code ignored; hint.empty() && std::filesystem::exists(first, ignored))
    hint = fmt::format("; did you mean 'ckpt inspect {}'?", first);
  usage_error("unknown command \"{}\"{}", Location(first).name(),
              hint.empty() ? "; 'ckpt --help' lists them" : hint);
}

}  // namespace

Invocation parse(Words words, std::span<const CommandPtr> commands, Settings& settings) {
  enable_urls();  // which become locations as they are parsed
  if (!words.empty() && words.front() == "--") words = words.subspan(1);
  for (const CommandPtr& command : commands) {
    if (words.empty() || command->help().name != words.front()) continue;
    const Definition definition(*command, settings);
    try {
      parse_arguments(words.subspan(1), definition);
    } catch (const Error&) {
      if (!asks_for_help(words)) throw;
      settings.help = true;
    }
    if (settings.help) return {.answer = command_help(definition, help_width())};
    return {.command = command.get(), .arguments = definition.arguments};
  }
  std::vector<Definition> all;
  for (const CommandPtr& command : commands) all.emplace_back(*command, settings);
  return {.answer = answer(words, all)};
}

}  // namespace ckpt::cli
