// How commands declare their arguments. Only arguments.cpp includes CLI11, which is slow to compile.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "ckpt/error.hpp"

namespace CLI {
class App;
}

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

class Arguments {
 public:
  explicit Arguments(CLI::App& app) : app_(&app) {}

  void required(const std::string& name, std::string& value, const std::string& help);
  void required(const std::string& name, std::vector<std::string>& values, const std::string& help);
  void optional(const std::string& name, std::string& value, const std::string& help);

  void flag(const std::string& name, bool& value, const std::string& help);

  /// `take` gets the text, and throws Error with what it expected if that will not do.
  void option(const Option& option, const std::function<void(const std::string&)>& take);
  void option(const Option& option, std::string& value);
  void option(const Option& option, std::optional<std::string>& value);
  /// A positive integer of at most `most`.
  void count(const Option& option, std::optional<std::int64_t>& value, std::int64_t most);
  /// An option that may be given several times.
  void repeated(const Option& option, std::vector<std::string>& values);
  void repeated(const Option& option, const std::function<void(const std::string&)>& take);
  /// An option that takes several numbers, with spaces or commas between them.
  void numbers(const Option& option, std::vector<double>& values);

  template <typename Value, typename Choice = Value>
  void choice(const std::string& name, Value& value,
              const std::vector<std::pair<std::string, Choice>>& choices, const std::string& help) {
    std::string names;
    for (const auto& [text, unused] : choices) names += (names.empty() ? "" : "|") + text;
    option({name, names, help}, [&value, choices, names](const std::string& given) {
      for (const auto& [text, chosen] : choices) {
        if (text != given) continue;
        value = chosen;
        return;
      }
      usage_error("expected {}", names);
    });
  }

 private:
  CLI::App* app_;
};

}  // namespace ckpt::cli
