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

/// Whether manifest_text() could give `text`, once files of these formats are written and so have digests.
[[nodiscard]] bool could_be_manifest(std::string_view text, const std::string& stem, Published published,
                                     const Summary& summary, const ReleaseSource& source,
                                     std::span<const OutputFormat> formats);

}  // namespace ckpt
