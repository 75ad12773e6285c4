#include "wrap.hpp"

#include <algorithm>

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.hpp"

namespace ckpt::cli {
namespace {

/// How many bytes fit into `width`; at least one character does.
std::size_t bytes_within(std::string_view text, std::size_t width) {
  std::size_t bytes = 0;
  for (std::size_t columns = 0; bytes < text.size();) {
    const Character next = first_character(text.substr(bytes));
    columns += next.width();
    if (columns > width && bytes > 0) break;
    bytes += next.bytes.size();
  }
  return bytes;
}

std::size_t line_end(std::string_view text, std::size_t width) {
  const std::size_t most = bytes_within(text, width);
  if (most == text.size()) return most;
  if (const std::size_t space = text.rfind(' ', most); space != std::string_view::npos) return space;
  const std::size_t separator = text.find_last_of("/.", most - 1);
  return separator == std::string_view::npos ? most : separator + 1;
}

}  // namespace

std::optional<std::size_t> terminal_width(int descriptor) {
  winsize size{};
  if (::ioctl(descriptor, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

std::size_t width_of(std::string_view text) {
  std::size_t columns = 0;
  while (!text.empty()) {
    const Character next = first_character(text);
    columns += next.width();
    text.remove_prefix(next.bytes.size());
  }
  return columns;
}

std::vector<std::string> wrap(std::string_view text, std::size_t width, std::size_t hanging) {
  const auto skip_spaces = [&text] {
    const std::size_t spaces = std::min(text.find_first_not_of(' '), text.size());
    text.remove_prefix(spaces);
    return spaces;
  };
  if (width_of(text) <= width) return {std::string(text)};
  const std::size_t own_indent = skip_spaces();
  std::vector<std::string> lines;
  do {
    const std::string indent(std::min(own_indent + (lines.empty() ? 0 : hanging), width / 2), ' ');
    const std::size_t end = line_end(text, width - indent.size());
    lines.push_back(indent + std::string(text.substr(0, end)));
    text.remove_prefix(end);
    skip_spaces();
  } while (!text.empty());
  return lines;
}

}  // namespace ckpt::cli
