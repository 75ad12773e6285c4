// `NAME.json`, which describes a release.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ckpt/publish.hpp"

#include "tree/run.hpp"

namespace ckpt {

constexpr const char* kSumsName = "SHA256SUMS";

/// Where a release's weights came from. It names no file, since a path may be private.
struct ReleaseSource {
  /// Of the weights before they were narrowed down or cast. It is not set if that changed nothing, and empty
  /// if they have no digest.
  std::optional<std::string> weights_digest;
  Milestone milestone;
  bool is_averaged = false;
};

[[nodiscard]] std::string manifest_text(const std::string& stem, const Published& published,
                                        const Summary& summary, const ReleaseSource& source);

/// Whether `text` is a manifest of these weights in these formats, wherever it says that they came from.
/// Files that `published` does not list yet may have any digest.
[[nodiscard]] bool describes_release(std::string_view text, const Published& published,
                                     std::span<const OutputFormat> formats);

}  // namespace ckpt
