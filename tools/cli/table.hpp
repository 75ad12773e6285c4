#pragma once

#include <string>
#include <vector>

#include "console.hpp"

namespace ckpt::cli {

/// Aligned columns. On a terminal that is too narrow, text is wrapped within its column; a pipe gets whole
/// rows.
class Table {
 public:
  struct Cell {
    Cell(std::string_view content,
         Style look = Style::plain);  // NOLINT(*-explicit-*): rows are lists of text
    Cell(const std::string& content) : Cell(std::string_view(content)) {}  // NOLINT(*-explicit-*)
    Cell(const char* content) : Cell(std::string_view(content)) {}         // NOLINT(*-explicit-*)

    std::string text;
    Style style;
  };

  using Row = std::vector<Cell>;

  /// `alignment` has a `<` or a `>` for each column. A narrow terminal loses the `spare` ones, in that order.
  explicit Table(std::string alignment, std::vector<std::size_t> spare = {})
      : alignment_(std::move(alignment)), spare_(std::move(spare)) {}

  void heading(const std::vector<std::string>& titles);
  /// A row may end early. Its last cell then runs on over the columns to its right.
  void row(Row cells) { rows_.push_back(std::move(cells)); }
  void print(Console& console) const;

 private:
  using Widths = std::vector<std::size_t>;

  [[nodiscard]] bool runs_on(const Row& row, std::size_t column) const;
  [[nodiscard]] Widths natural_widths(std::size_t widest) const;
  [[nodiscard]] std::size_t needed_width(const Widths& widths) const;
  [[nodiscard]] Widths widths_within(std::size_t room) const;
  void print_row(const Row& row, const Widths& widths, Console& console) const;

  std::string alignment_;
  std::vector<std::size_t> spare_;
  std::vector<Row> rows_;
};

}  // namespace ckpt::cli
