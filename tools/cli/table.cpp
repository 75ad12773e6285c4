#include "table.hpp"

#include <algorithm>

#include "ckpt/text.hpp"

namespace ckpt::cli {
namespace {

/// One long name should not push every other row to the right.
constexpr std::size_t kWidestColumn = 72;

/// Counts UTF-8 characters.
std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

}  // namespace

Table::Cell::Cell(std::string_view content, Style look) : text(printable(content)), style(look) {}

void Table::heading(const std::vector<std::string>& titles) {
  std::vector<Cell>& cells = rows_.emplace_back();
  for (const std::string& title : titles) cells.emplace_back(title, Style::dim);
}

bool Table::runs_on(const std::vector<Cell>& row, std::size_t column) const {
  return column + 1 == row.size() && alignment_[column] == '<';
}

void Table::print(Console& console, std::string_view indent) const {
  std::vector<std::size_t> widths(alignment_.size());
  for (const std::vector<Cell>& row : rows_) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t width = width_of(row[column].text);
      if (!runs_on(row, column) && width <= kWidestColumn) widths[column] = std::max(widths[column], width);
    }
  }
  for (const std::vector<Cell>& row : rows_) {
    std::string line(indent);
    for (std::size_t column = 0; column < row.size(); ++column) {
      const Cell& cell = row[column];
      const std::string gap(widths[column] - std::min(widths[column], width_of(cell.text)), ' ');
      const std::string text = console.styled(cell.text, cell.style);
      line += alignment_[column] == '<' ? text + gap : gap + text;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    console.verbatim(line + '\n');
  }
}

}  // namespace ckpt::cli
