// Reads and writes checksum lists in the format of sha256sum.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckpt/sums.hpp"

#include "io/store.hpp"

namespace ckpt {

[[nodiscard]] std::string sha256_of_stream(const Stream& input, const RunOptions& run);

struct FileSum {
  std::string digest;
  std::string name;
};

/// The line that sha256sum prints, with its newline.
[[nodiscard]] std::string sum_line(const FileSum& sum);

struct SumList {
  std::vector<FileSum> sums;
  std::vector<std::size_t> malformed_lines;  ///< Counted from 1.
};

/// Accepts what `sha256sum -c` accepts: text and binary lines, `--tag` lines, escaped names and comments.
[[nodiscard]] SumList parse_sums(std::string_view text);

/// The start of a digest that torch.hub would read out of a file name such as `resnet-0676ba61.pth`.
[[nodiscard]] std::optional<std::string> digest_in_name(std::string_view file_name);

}  // namespace ckpt
