// Fitting text to a terminal.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ckpt::cli {

/// The columns of the terminal behind a descriptor; nullopt for a pipe or a file.
[[nodiscard]] std::optional<std::size_t> terminal_width(int descriptor);

/// The columns that UTF-8 text takes.
[[nodiscard]] std::size_t width_of(std::string_view text);

/// At least one line. It breaks at a space, or else inside a name, after a `/` or a `.` where there is one.
/// Lines after the first have the text's own indentation, and `hanging` more.
[[nodiscard]] std::vector<std::string> wrap(std::string_view text, std::size_t width,
                                            std::size_t hanging = 0);

}  // namespace ckpt::cli
