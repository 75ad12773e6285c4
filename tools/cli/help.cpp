// The texts of --help.
#include <algorithm>
#include <array>

#include "definition.hpp"
#include "wrap.hpp"

namespace ckpt::cli {
namespace {

using Section = Argument::Section;

/// Longer lines are hard to follow, however wide the terminal.
constexpr std::size_t kWidestText = 110;
constexpr std::size_t kCommandColumn = 16;
constexpr std::size_t kOptionColumn = 26;

std::string paragraph(std::string_view text, std::size_t width) {
  std::string lines;
  for (const std::string& line : wrap(text, std::min(width, kWidestText))) lines += line + '\n';
  return lines;
}

/// A term, and its meaning from `column` on.
std::string entry(std::string_view term, std::string_view meaning, std::size_t column, std::size_t width) {
  std::string lines;
  std::string start = fmt::format("  {}", term);
  if (start.size() + 2 > column) lines = std::exchange(start, {}) + '\n';
  for (const std::string& line : wrap(meaning, std::clamp(width, column + 20, kWidestText) - column))
    lines += fmt::format("{:<{}}{}\n", std::exchange(start, {}), column, line);
  return lines;
}

/// An example that is too long goes on after a backslash, so that it can still be pasted.
std::string examples_text(std::span<const std::string> examples, std::size_t width) {
  std::string text = "\nExamples:\n";
  for (const std::string& example : examples) {
    const std::size_t cut = example.size() + 2 > width ? example.rfind(" --", width - 4) : std::string::npos;
    text += cut == std::string::npos
                ? fmt::format("  {}\n", example)
                : fmt::format("  {} \\\n     {}\n", example.substr(0, cut), example.substr(cut));
  }
  return text;
}

}  // namespace

std::string program_help(Definitions commands, std::size_t width) {
  std::string text =
      paragraph(kPurpose, width) + "\nUsage: ckpt COMMAND [arguments] [options]\n\nCommands:\n";
  for (const Definition& command : commands)
    text += entry(command.help.name, command.help.purpose, kCommandColumn, width);
  text +=
      "\nOptions:\n" +
      entry("-h, --help", "Print this help. After a command, it prints that command's help", kOptionColumn,
            width) +
      entry("--version", "Print the version", kOptionColumn, width) +
      entry("--generate man|bash|zsh", "Print the man page, or a shell's completions", kOptionColumn, width);
  const auto examples =
      std::to_array<std::string>({"ckpt inspect model.pt", "ckpt strip-prefix ddp.pt plain.pt",
                                  "ckpt consolidate run/step-900 full.pt", "ckpt diff --help"});
  return text + examples_text(examples, width);
}

std::string command_help(const Definition& command, std::size_t width) {
  constexpr auto kSections =
      std::to_array<std::pair<Section, std::string_view>>({{Section::own, "Options"},
                                                           {Section::writing, "Writing"},
                                                           {Section::opening, "Opening"},
                                                           {Section::common, "For every command"}});
  std::string text = paragraph(command.help.purpose, width) + "\nUsage: " + command.usage() + '\n';
  const auto add_section = [&](std::string_view title, const auto& belongs) {
    std::string entries;
    for (const Argument& argument : command.arguments) {
      if (belongs(argument)) entries += entry(argument.synopsis(), argument.help, kOptionColumn, width);
    }
    if (!entries.empty()) text += fmt::format("\n{}:\n{}", title, entries);
  };
  add_section("Arguments", [](const Argument& argument) { return argument.is_positional(); });
  for (const auto& [section, title] : kSections)
    add_section(title, [&](const Argument& argument) {
      return !argument.is_positional() && argument.section == section;
    });
  return text + examples_text(command.help.examples, width);
}

}  // namespace ckpt::cli
