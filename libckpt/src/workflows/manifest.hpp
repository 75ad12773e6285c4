// `NAME.json`, which describes a release.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ckpt/publish.hpp"

namespace ckpt {

constexpr const char* kSumsName = "SHA256SUMS";

[[nodiscard]] std::string manifest_text(const std::string& stem, const Published& published,
                                        const Summary& summary);

/// Whether manifest_text() could give `text`, once files of these formats are written and so have digests.
[[nodiscard]] bool could_be_manifest(std::string_view text, const std::string& stem, Published published,
                                     const Summary& summary, std::span<const OutputFormat> formats);

}  // namespace ckpt
