#pragma once

#include <string>
#include <vector>

#include "console.hpp"

namespace ckpt::cli {

/// Aligned columns.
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

  /// `alignment` has a `<` or a `>` for each column.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  void heading(const std::vector<std::string>& titles);
  /// A row may end early. Its last cell then runs on over the columns to its right.
  void row(std::vector<Cell> cells) { rows_.push_back(std::move(cells)); }
  void print(Console& console, std::string_view indent = {}) const;

 private:
  [[nodiscard]] bool runs_on(const std::vector<Cell>& row, std::size_t column) const;

  std::string alignment_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace ckpt::cli
