#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ckpt::remote {

/// An element of S3's replies, which have no use for attributes.
struct Element {
  std::string name;
  std::string text;
  std::vector<Element> children;

  /// The text of the first child of that name, or nothing.
  [[nodiscard]] std::string text_of(std::string_view child) const;
};

/// The root element. It has no name if the text is not XML.
[[nodiscard]] Element parse_xml(std::string_view text);

[[nodiscard]] std::string escaped_for_xml(std::string_view text);

}  // namespace ckpt::remote
