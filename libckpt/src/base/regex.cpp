#include "base/regex.hpp"

#include <cstdint>
#include <iterator>
#include <utility>

#include "base/fail.hpp"

namespace ckpt {
namespace {

/// One name that is being matched, and the steps that are left for it.
class Matching {
 public:
  /// std::regex compares two positions on each way that it tries, so that is where steps are counted.
  class Position {
   public:
    using iterator_category = std::bidirectional_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = const char&;

    Position() = default;
    Position(const char* letter, Matching* matching) : letter_(letter), matching_(matching) {}

    const char& operator*() const { return *letter_; }
    Position& operator++() { return *this = {letter_ + 1, matching_}; }
    Position& operator--() { return *this = {letter_ - 1, matching_}; }
    Position operator++(int) { return std::exchange(*this, std::next(*this)); }
    Position operator--(int) { return std::exchange(*this, std::prev(*this)); }
    bool operator==(const Position& other) const {
      if (matching_ != nullptr) matching_->take_step();
      return letter_ == other.letter_;
    }

   private:
    const char* letter_ = nullptr;
    Matching* matching_ = nullptr;
  };

  Matching(const std::string& pattern, const std::string& name) : pattern_(pattern), name_(name) {
    // std::regex recurses for each character, so a longer name could overflow the stack.
    constexpr std::size_t kLongestName = 2000;
    if (name.size() > kLongestName)
      unsupported("a key of {} characters is too long for a regular expression", name.size());
  }

  Position begin() { return {name_.data(), this}; }
  Position end() { return {name_.data() + name_.size(), this}; }

 private:
  void take_step() {
    constexpr std::int64_t kMostSteps = 20'000'000;
    if (++steps_ > kMostSteps)
      unsupported(
          R"(the regular expression "{}" takes too long on the key "{}"; avoid nested quantifiers such as (a+)+)",
          pattern_, name_);
  }

  const std::string& pattern_;
  const std::string& name_;
  std::int64_t steps_ = 0;
};

}  // namespace

bool Regex::matches(const std::string& name) const {
  Matching matching(text_, name);
  return std::regex_match(matching.begin(), matching.end(), compiled_);
}

std::string Regex::replaced(const std::string& name, const std::string& format) const {
  using Position = Matching::Position;
  Matching matching(text_, name);
  std::string out;
  Position rest = matching.begin();
  for (std::regex_iterator<Position> match(rest, matching.end(), compiled_), end; match != end; ++match) {
    // `(.*)` would also match the empty string that follows its first match.
    if ((*match)[0].second == rest && rest != matching.begin()) continue;
    out.append(rest, (*match)[0].first).append(match->format(format));
    rest = (*match)[0].second;
  }
  return out.append(rest, matching.end());
}

}  // namespace ckpt
