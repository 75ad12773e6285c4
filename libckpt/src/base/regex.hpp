#pragma once

#include <regex>
#include <string>

namespace ckpt {

/// A regular expression from a user or a file. Matching throws if it takes too many steps, as nested
/// quantifiers such as `(a+)+` can make it.
class Regex {
 public:
  /// Throws std::regex_error.
  explicit Regex(std::string text) : text_(std::move(text)), compiled_(text_) {}

  [[nodiscard]] unsigned group_count() const { return compiled_.mark_count(); }
  [[nodiscard]] bool matches(const std::string& name) const;
  /// Replaces each match. In `format`, `$&` stands for the match and `$01` for its first group.
  [[nodiscard]] std::string replaced(const std::string& name, const std::string& format) const;

 private:
  std::string text_;
  std::regex compiled_;
};

}  // namespace ckpt
