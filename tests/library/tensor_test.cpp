#include <algorithm>
#include <random>

#include <catch2/generators/catch_generators_range.hpp>

#include "fixtures.hpp"
#include "tensor/pieces.hpp"
#include "tensor/source.hpp"
#include "tensor/strided.hpp"

namespace ckpt::test {
namespace {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(engine_);
  }

  Shape shape(std::int64_t low, std::int64_t high, std::size_t dims) {
    Shape sizes(dims);
    std::ranges::generate(sizes, [&] { return between(low, high); });
    return sizes;
  }

  /// Reads a random range, and compares it with `expected(position)`.
  template <typename Expected>
  void check_some_range(const Tensor& tensor, const Expected& expected) {
    const std::int64_t first = between(0, tensor.numel() - 1);
    std::vector<std::int32_t> due(static_cast<std::size_t>(between(1, tensor.numel() - first)));
    std::ranges::generate(
        due, [&, position = first]() mutable { return static_cast<std::int32_t>(expected(position++)); });
    CHECK(elements_of(tensor, first, std::ssize(due)) == due);
  }

 private:
  std::mt19937 engine_;
};

std::string file_of(std::size_t piece) {
  return "file" + std::to_string(piece);
}

TEST_CASE("any range of a view with any strides reads right") {
  Dice dice(GENERATE(range(0U, 300U)));
  const auto dims = static_cast<std::size_t>(dice.between(0, 4));
  const Shape shape = dice.shape(1, 9, dims);
  const Shape strides = dice.shape(0, dice.between(0, 1) == 0 ? 12 : 3000, dims);
  const std::int64_t offset = dice.between(0, 5);
  const Tensor storage = counting_tensor({offset + view_extent(shape, strides)});
  const Tensor view = strided_tensor(DType::int32, shape, {view_of(storage)->storage, offset, strides});
  dice.check_some_range(view, [&](std::int64_t position) {
    std::int64_t stored = offset;
    for (std::size_t dim = dims; dim-- > 0; position /= shape[dim])
      stored += position % shape[dim] * strides[dim];
    return stored;
  });
}

TEST_CASE("a view cannot reach outside its storage") {
  const View view{counting_tensor({6}).source().view()->storage, 1, {3, 1}};
  CHECK_THROWS_AS(strided_tensor(DType::int32, {2, 3}, view), Error);
  CHECK_THROWS_AS(strided_tensor(DType::int32, {INT64_MAX, 2}, view), Error);
}

TEST_CASE("boxes cut at random give the whole again, and one less or one more does not") {
  Dice dice(GENERATE(range(0U, 200U)));
  const Shape shape = dice.shape(2, 9, static_cast<std::size_t>(dice.between(1, 4)));
  std::vector<Piece> pieces = {{counting_tensor(shape), Shape(shape.size())}};
  for (int cuts = 0; cuts < 8; ++cuts) {
    Piece& piece = pieces[static_cast<std::size_t>(dice.between(0, std::ssize(pieces) - 1))];
    const auto dim = static_cast<std::size_t>(dice.between(0, std::ssize(shape) - 1));
    const std::int64_t size = piece.source.shape()[dim];
    if (size < 2) continue;
    const std::int64_t cut = dice.between(1, size - 1);
    Piece rest{narrow(piece.source, dim, cut, size - cut), piece.origin};
    rest.origin[dim] += cut;
    piece.source = narrow(piece.source, dim, 0, cut);
    pieces.push_back(std::move(rest));
  }
  dice.check_some_range(assemble(DType::int32, shape, pieces, file_of), std::identity());

  CHECK_THROWS_AS(assemble(DType::int32, shape, {pieces.begin() + 1, pieces.end()}, file_of), Error);
  pieces.push_back(pieces.front());
  CHECK_THROWS_WITH(assemble(DType::int32, shape, pieces, file_of), ContainsSubstring("overlap"));
}

TEST_CASE("an overlap cannot make up for a gap") {
  const std::vector<Piece> pieces = {{counting_tensor({2, 2}), {0, 0}}, {counting_tensor({2, 2}), {0, 1}}};
  CHECK_THROWS_WITH(assemble(DType::int32, {2, 4}, pieces, file_of), ContainsSubstring("file1"));
}

TEST_CASE("stripes of flat parts read as one tensor") {
  Dice dice(GENERATE(range(0U, 100U)));
  const std::int64_t ranks = dice.between(1, 5);
  const Stripes stripes{
      .length = dice.between(3, 9), .offset = dice.between(0, 4), .skip = dice.between(0, 2)};
  auto parts = std::make_shared<std::vector<Tensor>>();
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    parts->push_back(counting_tensor({stripes.offset + stripes.length + 2},
                                     static_cast<std::int32_t>((rank * stripes.length) - stripes.offset)));
  }
  const std::int64_t room = (ranks * stripes.length) - stripes.skip;
  dice.check_some_range(striped(parts, stripes, {dice.between(1, room)}),
                        [&](std::int64_t position) { return position + stripes.skip; });
  CHECK_THROWS_AS(striped(parts, stripes, {room + 1}), Error);
}

}  // namespace
}  // namespace ckpt::test
