// Completion scripts for bash and zsh.
#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "definition.hpp"

namespace ckpt::cli {
namespace {

using Arity = Argument::Arity;

bool takes_file(const Argument& argument) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"FILE", "DIR", "IN", "OUT", "OTHER", "OLDER", "EARLIER"});
  return argument.is_positional() || std::ranges::count(kNames, argument.value_name) > 0;
}

constexpr const char* kBash = R"sh(# Completions for ckpt, from `ckpt --generate bash`.
_ckpt() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} words=
  # bash splits --format=hub in three.
  if [[ $word == = ]]; then
    word=
  elif [[ $before == = ]]; then
    before=${{COMP_WORDS[COMP_CWORD - 2]}}
  fi
  if ((COMP_CWORD == 1)) || [[ ${{COMP_WORDS[1]}} == help ]]; then
    words='{names}'
    if [[ $word == -* ]]; then words='--help --version --generate'; fi
  else
    case "${{COMP_WORDS[1]}} $before $word" in
      '--generate --generate '*) words='man bash zsh' ;;
{cases}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o bashdefault -o default -F _ckpt ckpt
)sh";

std::string bash_cases(const Definition& command) {
  std::string cases;
  std::vector<std::string> options;
  for (const Argument& argument : command.arguments) {
    if (!argument.is_positional()) options.push_back(argument.name);
    if (!argument.choices.empty()) {
      cases += fmt::format("      '{} {} '*) words='{}' ;;\n", command.help.name, argument.name,
                           fmt::join(argument.choices, " "));
    }
  }
  return cases +
         fmt::format("      '{} '*' -'*) words='{}' ;;\n", command.help.name, fmt::join(options, " "));
}

constexpr const char* kZsh = R"sh(#compdef ckpt
# Completions for ckpt, from `ckpt --generate zsh`.
_ckpt() {{
  local -a commands=(
{names}  )
  if [[ $CURRENT == 2 && $PREFIX != -* || $words[2] == help ]]; then
    _describe command commands
    return
  fi
  if [[ $words[2] == -* ]]; then
    _arguments '--help[Print the help]' '--version[Print the version]' \
      '--generate[Print the man page or completions]:what:(man bash zsh)'
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{cases}  esac
}}
# The file may be loaded from $fpath, or sourced.
if [[ $funcstack[1] == _ckpt ]]; then _ckpt "$@"; else compdef _ckpt ckpt; fi
)sh";

/// For text inside single quotes, in which _arguments gives some signs a meaning.
std::string zsh_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("\\[]:").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter == '\'' ? "'\\''" : std::string(1, letter);
  }
  return escaped;
}

std::string zsh_specification(const Argument& argument) {
  const char* repeats = argument.arity == Arity::repeated ? "*" : "";
  const char* colon = argument.arity == Arity::one_or_none ? "::" : ":";
  if (argument.is_positional())
    return fmt::format("'{}{}{}:_files'", repeats, colon, zsh_text(argument.help));
  const std::string action = !argument.choices.empty() ? fmt::format("({})", fmt::join(argument.choices, " "))
                             : takes_file(argument)    ? "_files"
                                                       : " ";
  const bool is_flag = argument.arity == Arity::none;
  const std::string rest =
      fmt::format("[{}]{}", zsh_text(argument.help),
                  is_flag ? "" : fmt::format("{}{}:{}", colon, argument.value_name, action));
  const std::string long_form = fmt::format("'{}{}{}{}'", repeats, argument.name, is_flag ? "" : "=", rest);
  return argument.short_name.empty() ? long_form
                                     : fmt::format("{} '{}{}'", long_form, argument.short_name, rest);
}

}  // namespace

std::string bash_completions(Definitions commands) {
  std::vector<std::string> names;
  std::string cases;
  for (const Definition& command : commands) {
    names.push_back(command.help.name);
    cases += bash_cases(command);
  }
  return fmt::format(kBash, fmt::arg("names", fmt::format("{}", fmt::join(names, " "))),
                     fmt::arg("cases", cases));
}

std::string zsh_completions(Definitions commands) {
  std::string names;
  std::string cases;
  for (const Definition& command : commands) {
    names += fmt::format("    '{}:{}'\n", command.help.name, zsh_text(command.help.purpose));
    cases += fmt::format("    {}) _arguments -s -S", command.help.name);
    for (const Argument& argument : command.arguments) cases += " \\\n      " + zsh_specification(argument);
    cases += " ;;\n";
  }
  return fmt::format(kZsh, fmt::arg("names", names), fmt::arg("cases", cases));
}

}  // namespace ckpt::cli
