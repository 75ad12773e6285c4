#include "table.hpp"

#include <algorithm>

#include "ckpt/text.hpp"

#include "wrap.hpp"

namespace ckpt::cli {
namespace {

/// One long name should not push every other row to the right.
constexpr std::size_t kWidestColumn = 72;
constexpr std::size_t kNarrowestColumn = 14;
constexpr std::string_view kGap = "  ";

}  // namespace

Table::Cell::Cell(std::string_view content, Style look) : text(printable(content)), style(look) {}

void Table::heading(const std::vector<std::string>& titles) {
  std::vector<Cell>& cells = rows_.emplace_back();
  for (const std::string& title : titles) cells.emplace_back(title, Style::dim);
}

bool Table::runs_on(const Row& row, std::size_t column) const {
  return column + 1 == row.size() && alignment_[column] == '<';
}

Table::Widths Table::natural_widths(std::size_t widest) const {
  Widths widths(alignment_.size());
  for (const Row& row : rows_) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t width = width_of(row[column].text);
      if (!runs_on(row, column) && width <= widest) widths[column] = std::max(widths[column], width);
    }
  }
  return widths;
}

/// What the widest row needs, if a cell that runs on is wrapped.
std::size_t Table::needed_width(const Widths& widths) const {
  std::size_t needed = 0;
  for (const Row& row : rows_) {
    std::size_t end = 0;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t width =
          runs_on(row, column) ? std::min(width_of(row[column].text), kNarrowestColumn) : widths[column];
      if (width > 0) end += (column == 0 ? 0 : kGap.size()) + width;
    }
    needed = std::max(needed, end);
  }
  return needed;
}

/// Leaves out spare columns, and then narrows the widest columns of text.
Table::Widths Table::widths_within(std::size_t room) const {
  Widths widths = natural_widths(SIZE_MAX);
  for (const std::size_t column : spare_) {
    if (needed_width(widths) > room) widths[column] = 0;
  }
  for (std::size_t needed = needed_width(widths); needed > room; --needed) {
    std::size_t* widest = nullptr;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (alignment_[column] == '<' && widths[column] > (widest == nullptr ? kNarrowestColumn : *widest))
        widest = &widths[column];
    }
    if (widest == nullptr) break;
    --*widest;
  }
  return widths;
}

void Table::print_row(const Row& row, const Widths& widths, Console& console) const {
  const std::optional<std::size_t> room = console.width();
  std::vector<std::string> lines(1);
  std::size_t start = 0;
  for (std::size_t column = 0; column < row.size(); ++column) {
    const Cell& cell = row[column];
    const bool is_last = runs_on(row, column);
    if (!is_last && widths[column] == 0 && room) continue;
    const std::size_t most = !room     ? SIZE_MAX
                             : is_last ? std::max(*room, start + kNarrowestColumn) - start
                                       : widths[column];
    const std::vector<std::string> parts = wrap(cell.text, most, kGap.size());
    lines.resize(std::max(lines.size(), parts.size()), std::string(start, ' '));
    for (std::size_t line = 0; line < lines.size(); ++line) {
      const std::string_view part = line < parts.size() ? parts[line] : std::string_view();
      const std::string padding(widths[column] - std::min(widths[column], width_of(part)), ' ');
      const std::string text = console.styled(part, cell.style);
      lines[line].append(alignment_[column] == '>' ? padding + text : text + padding).append(kGap);
    }
    start += widths[column] + kGap.size();
  }
  for (std::string& line : lines) console.verbatim(line.erase(line.find_last_not_of(' ') + 1) + '\n');
}

void Table::print(Console& console) const {
  const Widths widths = console.width() ? widths_within(*console.width()) : natural_widths(kWidestColumn);
  for (const Row& row : rows_) print_row(row, widths, console);
}

}  // namespace ckpt::cli
