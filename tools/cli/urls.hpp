#pragma once

#include <span>
#include <string>

namespace ckpt::cli {

/// Makes s3://, hf:// and https:// work, if this build has remote stores.
void enable_urls();

/// Takes the password and the signature out of each URL among `words` that the text repeats.
[[nodiscard]] std::string without_secrets(std::string text, std::span<const std::string> words);

}  // namespace ckpt::cli
