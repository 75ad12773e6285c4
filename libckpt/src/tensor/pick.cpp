#include "tensor/pick.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <utility>

namespace ckpt {
namespace {

template <typename Element>
void pick_singly(std::span<const Axis> axes, const std::byte* from, std::byte* to) {
  const Axis axis = axes.front();
  for (std::int64_t i = 0; i < axis.size; ++i, from += axis.from_step, to += axis.to_step) {
    if (axes.size() == 1) {
      std::memcpy(to, from, sizeof(Element));
    } else {
      pick_singly<Element>(axes.subspan(1), from, to);
    }
  }
}

/// A row of a tile fills the vector register that every machine has.
constexpr std::size_t kTileRowSize = 16;

/// Returns the elements of one half of `a` and of the same half of `b`, in turns.
template <std::size_t Half, typename Row, std::size_t... Index>
Row interleave(Row a, Row b, std::index_sequence<Index...> /*indices*/) {
  constexpr std::size_t kSide = sizeof...(Index);
  return __builtin_shufflevector(a, b, ((Half * kSide / 2) + (Index / 2) + (Index % 2 * kSide))...);
}

/// Interleaving the upper and the lower rows of a square, log2(side) times over, transposes it.
template <typename Element>
void transpose_tile(const std::byte* from, std::int64_t from_step, std::byte* to, std::int64_t to_step) {
  using Row [[gnu::vector_size(kTileRowSize)]] = Element;
  struct Tile {
    Row rows[kTileRowSize / sizeof(Element)];  // NOLINT(*-c-arrays): std::array would drop the attribute
  };
  constexpr std::size_t kSide = kTileRowSize / sizeof(Element);
  constexpr auto kIndices = std::make_index_sequence<kSide>();
  Tile tile{};
  for (Row& row : tile.rows) std::memcpy(&row, std::exchange(from, from + from_step), sizeof row);
  for (std::size_t done = 1; done < kSide; done *= 2) {
    const Tile before = tile;
    for (std::size_t row = 0; row < kSide / 2; ++row) {
      tile.rows[2 * row] = interleave<0>(before.rows[row], before.rows[row + (kSide / 2)], kIndices);
      tile.rows[(2 * row) + 1] = interleave<1>(before.rows[row], before.rows[row + (kSide / 2)], kIndices);
    }
  }
  for (const Row& row : tile.rows) std::memcpy(std::exchange(to, to + to_step), &row, sizeof row);
}

/// The elements are adjacent along `rows` where they come from, and along `columns` where they go.
template <typename Element>
void transpose(Axis rows, Axis columns, const std::byte* from, std::byte* to) {
  constexpr std::int64_t kSide = kTileRowSize / sizeof(Element);
  const std::int64_t tiled_columns = columns.size / kSide * kSide;
  const Axis last_columns{columns.size - tiled_columns, columns.from_step, columns.to_step};
  for (; rows.size >= kSide; rows.size -= kSide, from += kSide * rows.from_step, to += kSide * rows.to_step) {
    for (std::int64_t column = 0; column < tiled_columns; column += kSide)
      transpose_tile<Element>(from + (column * columns.from_step), columns.from_step,
                              to + (column * columns.to_step), rows.to_step);
    pick_singly<Element>(std::array{Axis{kSide, rows.from_step, rows.to_step}, last_columns},
                         from + (tiled_columns * columns.from_step), to + (tiled_columns * columns.to_step));
  }
  pick_singly<Element>(std::array{rows, columns}, from, to);
}

template <typename Element>
void pick_as(std::span<const Axis> axes, const std::byte* from, std::byte* to) {
  constexpr std::int64_t kWidth = sizeof(Element);
  if (axes.size() == 2 && axes[0].from_step == kWidth && axes[1].to_step == kWidth) {
    transpose<Element>(axes[0], axes[1], from, to);
  } else {
    pick_singly<Element>(axes, from, to);
  }
}

}  // namespace

void pick(std::span<const Axis> axes, std::int64_t width, const std::byte* from, std::byte* to) {
  static constexpr std::array kByWidth = {pick_as<std::uint8_t>, pick_as<std::uint16_t>,
                                          pick_as<std::uint32_t>, pick_as<std::uint64_t>,
                                          pick_singly<std::array<std::uint64_t, 2>>};
  kByWidth[static_cast<std::size_t>(std::countr_zero(static_cast<unsigned>(width)))](axes, from, to);
}

}  // namespace ckpt
