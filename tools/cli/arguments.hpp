// How commands declare their arguments. Parsing, help, the man page and completions all read this one list.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "ckpt/error.hpp"
#include "ckpt/location.hpp"

namespace ckpt::cli {

/// Throws for arguments that make no sense together.
template <typename... Args>
[[noreturn]] void usage_error(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorKind::bad_request, {}, fmt::format(format, std::forward<Args>(args)...));
}

struct Option {
  std::string name;        ///< Such as "--at" or "-o,--output".
  std::string value_name;  ///< Such as "PATH".
  std::string help;
};

/// Gets a value's text, and throws Error with what it expected if that will not do.
using Take = std::function<void(const std::string&)>;

struct Argument {
  /// How many values it takes.
  enum class Arity : std::uint8_t { none, one, one_or_none, repeated, numbers };
  enum class Section : std::uint8_t { own, writing, opening, common };

  std::string name;        ///< "--output", or "IN" for a positional one.
  std::string short_name;  ///< "-o", if it has one.
  std::string value_name;
  std::string help;
  Arity arity = Arity::one;
  Section section = Section::own;
  bool is_size = false;
  std::vector<std::string> choices;
  /// The remedy that giving this argument carries out.
  std::optional<Action> action;
  Take take;
  bool* flag = nullptr;

  [[nodiscard]] bool is_positional() const { return !name.starts_with('-'); }
  /// "-o, --output OUT", or "[OUT]".
  [[nodiscard]] std::string synopsis() const;
};

class Arguments {
 public:
  [[nodiscard]] const std::vector<Argument>& all() const { return all_; }

  /// What `declare` adds is listed under that section of the help.
  void in_section(Argument::Section section, const std::function<void()>& declare);

  void required(const std::string& name, std::string& value, const std::string& help);
  void required(const std::string& name, Location& value, const std::string& help);
  void required(const std::string& name, std::vector<Location>& values, const std::string& help);
  void optional(const std::string& name, std::string& value, const std::string& help);

  void flag(const std::string& name, bool& value, const std::string& help);

  void option(const Option& option, Take take);
  void option(const Option& option, std::string& value);
  void option(const Option& option, std::optional<std::string>& value);
  void option(const Option& option, std::optional<Location>& value);
  /// A number of bytes, such as 5GB or 2GiB.
  void size(const Option& option, std::optional<std::uint64_t>& value);
  /// An option whose value may be left out, and is then empty.
  void flag_or_option(const Option& option, std::optional<std::string>& value);
  /// A positive integer of at most `most`.
  void count(const Option& option, std::optional<std::int64_t>& value, std::int64_t most);
  /// An option that may be given several times.
  void repeated(const Option& option, std::vector<std::string>& values);
  void repeated(const Option& option, std::vector<Location>& values);
  void repeated(const Option& option, Take take);
  /// An option that takes numbers with commas between them. Any after a space reach the command as
  /// positional.
  void numbers(const Option& option, std::vector<double>& values);
  /// Lets messages suggest the option that was declared last, wherever the library proposes this action.
  void answers(Action action) { all_.back().action = action; }
  /// Gives the option that was declared last some values for a shell to complete.
  void suggest(std::vector<std::string> values) { all_.back().choices = std::move(values); }

  template <typename Value, typename Choice = Value>
  void choice(const std::string& name, Value& value,
              const std::vector<std::pair<std::string, Choice>>& choices, const std::string& help) {
    std::vector<std::string> texts;
    for (const auto& [text, unused] : choices) texts.push_back(text);
    one_of(name, texts, help, [&value, choices](std::size_t index) { value = choices[index].second; });
  }

 private:
  Argument& add(const Option& option, Argument::Arity arity, Take take);
  void one_of(const std::string& name, const std::vector<std::string>& texts, const std::string& help,
              const std::function<void(std::size_t)>& choose);

  std::vector<Argument> all_;
  Argument::Section section_ = Argument::Section::own;
};

}  // namespace ckpt::cli
