// The one file that includes CLI11, which is slow to compile.
#include "parse.hpp"

#include <algorithm>
#include <filesystem>

#include <CLI/CLI.hpp>
#include <unistd.h>

#include "ckpt/text.hpp"
#include "ckpt/version.hpp"

#include "definition.hpp"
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
    usage_error("{} \"{}\": {}", argument.name, text, error.message());
  }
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

bool is_numbers(const std::string& word) {
  return word.find_first_not_of("0123456789+-.,eE[] ") == std::string::npos &&
         word.find_first_of("0123456789") != std::string::npos;
}

/// Joins `--coefficients 1 2` into one word, so that the inputs may follow it. A `--` may end the numbers,
/// and they may be in brackets.
std::vector<std::string> with_numbers_joined(Words words, const Definition& command) {
  const auto option = std::ranges::find(command.arguments, Arity::numbers, &Argument::arity);
  if (option == command.arguments.end()) return {words.begin(), words.end()};
  std::vector<std::string> joined;
  bool is_in_numbers = false;
  for (const std::string& word : words) {
    if (is_in_numbers && is_numbers(word)) {
      joined.back() += (joined.back() == option->name ? '=' : ',') + word;
    } else {
      if (!is_in_numbers || word != "--") joined.push_back(word);
      is_in_numbers = word == option->name || word.starts_with(option->name + '=');
    }
    if (is_in_numbers) std::erase_if(joined.back(), [](char sign) { return sign == '[' || sign == ']'; });
  }
  return joined;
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
    if (word.size() > 1 && word.starts_with('-') && !is_numbers(word)) refuse_option(word, command);
  }
  if (mark != words.end()) words.erase(mark);
  return words;
}

/// Says in our own words what CLI11 has found.
[[noreturn]] void refuse(const CLI::ParseError& error, const CLI::App& app, Words words,
                         const Definition& command) {
  for (const Argument& argument : command.arguments) {
    if (argument.is_positional()) continue;
    if (const std::string one_dash = argument.name.substr(1); std::ranges::count(words, one_dash) > 0)
      refuse_option(one_dash, command);
    if (argument.arity == Arity::none) continue;
    if (!words.empty() && words.back() == argument.name && argument.arity != Arity::one_or_none)
      usage_error("{} needs a value: {}", argument.name, argument.value_name);
    if (argument.arity == Arity::one && app[argument.name]->count() > 1)
      usage_error("{} may be given only once", argument.name);
  }
  const std::vector<std::string> spare = spare_words(app, command);
  const std::string fault =
      spare.empty() ? error.what() : fmt::format("\"{}\" is one argument too many", spare.front());
  usage_error("{}; the usage is '{}'", fault, command.usage());
}

void parse_arguments(Words words, const Definition& command) {
  CLI::App app;
  app.set_help_flag();
  for (const Argument& argument : command.arguments) add_to(app, argument);
  std::vector<std::string> backwards = with_numbers_joined(words, command);
  std::ranges::reverse(backwards);
  try {
    app.parse(backwards);
  } catch (const CLI::ParseError& error) {
    refuse(error, app, words, command);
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
  usage_error("unknown command \"{}\"{}", first, hint.empty() ? "; 'ckpt --help' lists them" : hint);
}

}  // namespace

Invocation parse(Words words, std::span<const CommandPtr> commands, Settings& settings) {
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
    return {.command = command.get()};
  }
  std::vector<Definition> all;
  for (const CommandPtr& command : commands) all.emplace_back(*command, settings);
  return {.answer = answer(words, all)};
}

}  // namespace ckpt::cli
