#pragma once

#include <optional>
#include <string>

#include "arguments.hpp"
#include "commands/page/page.hpp"
#include "console.hpp"

namespace ckpt::cli {

/// --html and its --force.
class PageArguments {
 public:
  void declare(Arguments& arguments);

  [[nodiscard]] std::optional<commands::PageRequest> parsed(const Console& console) const;
  /// Prints the page, or where it was written.
  void report(const std::string& page, Console& console) const;

 private:
  [[nodiscard]] bool is_for_standard_output() const {
    return path_ == "" || path_ == "-" || path_ == "/dev/stdout";
  }

  std::optional<std::string> path_;
  bool overwrite_ = false;
};

}  // namespace ckpt::cli
