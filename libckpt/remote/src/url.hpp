#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ckpt::remote {

/// Percent-encodes all but letters, digits, `-._~` and the characters in `kept`.
[[nodiscard]] std::string percent_encoded(std::string_view text, std::string_view kept = {});
[[nodiscard]] std::string percent_decoded(std::string_view text);

/// An http or https URL in its parts.
struct Url {
  /// Nothing if the text is no such URL. A relative one, as in a redirect, needs the URL that it came from.
  [[nodiscard]] static std::optional<Url> parse(const std::string& text, const std::string& base = {});

  /// "https://example.org:8443". Secrets may go only to the origin that they were given for.
  std::string origin;
  /// The whole URL, which may hold a password or a signature.
  std::string text;
};

[[nodiscard]] std::string without_final_slashes(std::string name);

}  // namespace ckpt::remote
