#include "advice.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include <fmt/ranges.h>

#include "base/bytes.hpp"

namespace ckpt::cli {
namespace {

struct OtherCommand {
  Action action;
  std::string_view words;
  /// What stands for the value where the remedy has none. It is empty if the flag takes none.
  std::string_view value_name;
  /// Whether it writes a checkpoint on which the running command can then be tried.
  bool comes_first = true;
};

constexpr auto kOtherCommands = std::to_array<OtherCommand>({
    {.action = Action::inspect, .words = "inspect", .comes_first = false},
    {.action = Action::compare, .words = "diff --weights", .comes_first = false},
    {.action = Action::recover, .words = "recover", .comes_first = false},
    {.action = Action::weights_only, .words = "convert --weights-only"},
    {.action = Action::make_safe, .words = "convert --safe"},
    {.action = Action::choose_subtree, .words = "convert --at", .value_name = "PATH"},
    {.action = Action::choose_submodule, .words = "convert --submodule", .value_name = "NAME"},
    {.action = Action::strip_prefix, .words = "strip-prefix"},
    {.action = Action::strip_anywhere, .words = "strip-prefix --anywhere"},
    {.action = Action::rename_like, .words = "rename --like", .value_name = "OTHER"},
    {.action = Action::transfer, .words = "transfer --to", .value_name = "NEW"},
    {.action = Action::exclude, .words = "convert --exclude", .value_name = "GLOB"},
});

/// A value may come from a file, and has to stay one word when it is pasted into a shell.
std::string quoted_for_shell(std::string_view value) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@";
  if (value.find_first_not_of(kPlain) == std::string_view::npos) return std::string(value);
  std::string quoted = "'";
  for (const char letter : value) letter == '\'' ? quoted += "'\\''" : quoted += letter;
  return quoted + '\'';
}

std::string with_value(std::string_view flag, std::string_view value_name, const Remedy& remedy) {
  if (value_name.empty()) return std::string(flag);
  return fmt::format("{} {}", flag,
                     remedy.value.empty() ? std::string(value_name) : quoted_for_shell(remedy.value));
}

/// Spells "--tag" with its value as `tag="step900"`.
std::string as_keyword(std::string_view flag, std::string_view value_name, const Remedy& remedy) {
  if (value_name.empty()) return keyword_of(flag) + "=True";
  if (remedy.value.empty()) return fmt::format("{}={}", keyword_of(flag), value_name);
  if (parse_number<std::int64_t>(remedy.value)) return fmt::format("{}={}", keyword_of(flag), remedy.value);
  return fmt::format("{}={:?}", keyword_of(flag), remedy.value);
}

std::string other_step(const OtherCommand& other, const Remedy& remedy, Language language) {
  if (language == Language::shell)
    return fmt::format("run `ckpt {}`", with_value(other.words, other.value_name, remedy));
  const std::size_t space = other.words.find(' ');
  std::string call = fmt::format("call libckpt.{}()", keyword_of(other.words.substr(0, space)));
  if (space == std::string_view::npos) return call;
  return fmt::format("{} with {}", call, as_keyword(other.words.substr(space + 1), other.value_name, remedy));
}

}  // namespace

std::string keyword_of(std::string_view flag) {
  std::string keyword(flag.substr(flag.find_first_not_of('-')));
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

std::string with_advice(std::string_view text, const Remedies& remedies, std::span<const Argument> arguments,
                        Language language) {
  const auto spelled = language == Language::shell ? with_value : as_keyword;
  std::vector<std::string> steps;
  std::vector<std::string> elsewhere;
  for (const Remedy& remedy : remedies) {
    const auto own = std::ranges::find(arguments, remedy.action, &Argument::action);
    const auto* other = std::ranges::find(kOtherCommands, remedy.action, &OtherCommand::action);
    // A flag that was given has not helped in this run, but may as a step of its own.
    if (own != arguments.end() && (own->flag == nullptr || !*own->flag)) {
      steps.push_back(fmt::format("pass {} {}", spelled(own->name, own->value_name, remedy), remedy.purpose));
    } else if (other != kOtherCommands.end()) {
      elsewhere.push_back(fmt::format("{}{} {}", other->comes_first ? "first " : "",
                                      other_step(*other, remedy, language), remedy.purpose));
    }
  }
  steps.insert(steps.end(), elsewhere.begin(), elsewhere.end());
  return steps.empty() ? std::string(text) : fmt::format("{}; {}", text, fmt::join(steps, ", or "));
}

}  // namespace ckpt::cli
