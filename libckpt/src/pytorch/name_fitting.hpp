// Pairs the keys of two state dicts that differ by wrappers and prefixes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {

enum class Fitting : std::uint8_t {
  /// Wrappers, and one prefix that most of the keys have.
  cautious,
  /// Wrappers, and any number of prefixes.
  thorough,
};

/// For each entry of `ours`, the position of its partner in `theirs`. All keys must be strings.
[[nodiscard]] std::vector<std::optional<std::size_t>> fit_names(const Dict& ours, const Dict& theirs,
                                                                Fitting fitting);

/// A prefix of ours, and the one of theirs that takes its place.
using PrefixPair = std::pair<std::string, std::string>;

/// Where fit_names() pairs nothing: the changes of prefix that fit equally well, if that is the reason.
[[nodiscard]] std::vector<PrefixPair> rival_prefixes(const Dict& ours, const Dict& theirs);

/// What is left of two names without the segments that both end in: ("a.x.w", "b.c.x.w") gives ("a.",
/// "b.c.").
[[nodiscard]] std::pair<std::string_view, std::string_view> differing_prefixes(std::string_view one,
                                                                               std::string_view other);

}  // namespace ckpt
