// Every remedy, as every command words it. tests/cli/test_advice.py follows those of real errors to the end.
#include "advice.hpp"

#include <regex>
#include <sstream>

#include <catch2/catch_test_macros.hpp>

#include "commands.hpp"
#include "definition.hpp"
#include "parse.hpp"

namespace ckpt::cli {
namespace {

using Words = std::vector<std::string>;

std::vector<CommandPtr> all_commands() {
  return checkpoint_commands([] { return Team(); });
}

/// What a user would type where the advice leaves the value open.
std::string typed(const std::string& word) {
  if (word.starts_with("N|") || word == "N" || word == "SIZE") return "2";
  if (word == "NAME=N") return "depth=9";
  if (word == "GLOB=AXIS[:PARTS]") return "a=0";
  if (word == "REGEX=REPLACEMENT") return "a=b";
  return word.substr(0, word.find('|'));
}

/// Adds the operands that the command requires.
void require_that_it_parses(const std::string& line) {
  Words words;
  std::istringstream in(line);
  for (std::string word; in >> word;) words.push_back(typed(word));
  Settings settings;
  for (const CommandPtr& command : all_commands()) {
    if (command->help().name != words.front()) continue;
    for (const Argument& argument : Definition(*command, settings).arguments) {
      if (argument.is_positional()) words.insert(words.begin() + 1, "operand");
    }
  }
  INFO(line);
  const std::vector<CommandPtr> commands = all_commands();
  REQUIRE(parse(words, commands, settings).command != nullptr);
}

TEST_CASE("each remedy that a command prints is a command line that ckpt takes") {
  for (int number = 0; number <= static_cast<int>(Action::recover); ++number) {
    bool is_worded = false;
    for (const CommandPtr& command : all_commands()) {
      Settings settings;
      const Definition definition(*command, settings);
      const std::string advice =
          with_advice("wrong", {{static_cast<Action>(number), "to fix it"}}, definition.arguments);
      if (advice == "wrong") continue;
      is_worded = true;
      std::smatch parts;
      REQUIRE(std::regex_match(advice, parts,
                               std::regex("wrong; (?:pass (.+)|(?:first )?run `ckpt (.+)`) to fix it")));
      require_that_it_parses(parts[1].matched ? definition.help.name + ' ' + parts[1].str() : parts[2].str());
    }
    INFO("no command can carry out action " << number);
    CHECK(is_worded);
  }
}

TEST_CASE("a value from a file stays one word in a shell") {
  const Argument tag{.name = "--tag", .value_name = "TAG", .action = Action::choose_tag};
  CHECK(with_advice("no", {{Action::choose_tag, "now", "it's $(x)"}}, std::span(&tag, 1)) ==
        R"(no; pass --tag 'it'\''s $(x)' now)");
}

}  // namespace
}  // namespace ckpt::cli
