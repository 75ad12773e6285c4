#include "tensor/pieces.hpp"

#include <algorithm>
#include <set>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/lazy.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

std::span<std::byte> elements(std::span<std::byte> bytes, DType dtype, std::int64_t first,
                              std::int64_t count) {
  const std::size_t width = element_size(dtype);
  return bytes.subspan(static_cast<std::size_t>(first) * width, static_cast<std::size_t>(count) * width);
}

std::int64_t count_of(std::span<std::byte> bytes, DType dtype) {
  return static_cast<std::int64_t>(bytes.size() / element_size(dtype));
}

class StripedTensor final : public Tensor::Source {
 public:
  StripedTensor(FlatParts parts, Stripes stripes, Shape shape)
      : Source(parts->front().dtype(), std::move(shape)), parts_(std::move(parts)), stripes_(stripes) {
    const std::int64_t room = checked_multiply(stripes.length, std::ssize(*parts_)) - stripes.skip;
    if (numel() > std::max<std::int64_t>(room, 0))
      corrupt("the shards have room for only {} of the tensor's {} elements", room, numel());
    for_each_run(0, numel(), [&](const Tensor& part, std::int64_t start, std::int64_t count) {
      if (part.dtype() != dtype())
        corrupt("the shards mix {} and {}, but must all have the same dtype", dtype_name(dtype()),
                dtype_name(part.dtype()));
      if (count > part.numel() - start) {
        corrupt("a shard is too short: {} elements are needed at position {}, but it has {}", count, start,
                part.numel());
      }
    });
  }

  void read(std::int64_t first, std::span<std::byte> out) const override {
    std::int64_t done = 0;
    for_each_run(first, count_of(out, dtype()),
                 [&](const Tensor& part, std::int64_t start, std::int64_t count) {
                   part.read(start, elements(out, dtype(), done, count));
                   done += count;
                 });
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    for_each_run(first, count, [](const Tensor& part, std::int64_t start, std::int64_t run) {
      part.source().will_read(start, run);
    });
  }

  void list_storages(std::vector<const Storage*>& out) const override {
    for_each_run(0, numel(), [&](const Tensor& part, auto...) { part.source().list_storages(out); });
  }

  void list_storages_in(std::int64_t first, std::int64_t count,
                        std::vector<const Storage*>& out) const override {
    for_each_run(first, count, [&](const Tensor& part, std::int64_t start, std::int64_t run) {
      part.source().list_storages_in(start, run, out);
    });
  }

  StoredRun stored_run(std::int64_t first) const override {
    const std::int64_t position = stripes_.skip + first;
    const std::int64_t inside = position % stripes_.length;
    const Tensor& part = (*parts_)[static_cast<std::size_t>(position / stripes_.length)];
    const StoredRun run = part.source().stored_run(stripes_.offset + inside);
    return {std::min({run.count, stripes_.length - inside, numel() - first}), run.place};
  }

 private:
  template <typename Visit>
  void for_each_run(std::int64_t first, std::int64_t count, const Visit& visit) const {
    for (std::int64_t position = stripes_.skip + first, end = position + count; position < end;) {
      const std::int64_t inside = position % stripes_.length;
      const std::int64_t run = std::min(end - position, stripes_.length - inside);
      visit((*parts_)[static_cast<std::size_t>(position / stripes_.length)], stripes_.offset + inside, run);
      position += run;
    }
  }

  FlatParts parts_;
  Stripes stripes_;
};

/// A box keeps the row-major order of the full tensor, so a contiguous range of the full tensor is also a
/// contiguous range of each box. Each piece is therefore read once per call, however the tensor was split.
class AssembledTensor final : public Tensor::Source {
 public:
  AssembledTensor(DType dtype, Shape shape, std::vector<Piece> pieces)
      : Source(dtype, std::move(shape)),
        strides_(contiguous_strides(this->shape())),
        pieces_(std::move(pieces)) {}

  void read(std::int64_t first, std::span<std::byte> out) const override {
    const std::int64_t last = first + count_of(out, dtype());
    Buffer buffer;
    for (const Piece& piece : pieces_) {
      const std::int64_t begin = elements_before(piece, first);
      const std::int64_t count = elements_before(piece, last) - begin;
      if (count == 0) continue;
      const std::int64_t row = row_length(piece);
      if (begin % row + count <= row) {
        piece.source.read(begin, elements(out, dtype(), position_of(piece, begin) - first, count));
        continue;
      }
      const std::span<std::byte> packed =
          buffer.take(static_cast<std::size_t>(count) * element_size(dtype()));
      piece.source.read(begin, packed);
      for (std::int64_t done = 0, length = 0; done < count; done += length) {
        length = std::min(count - done, row - ((begin + done) % row));
        std::ranges::copy(elements(packed, dtype(), done, length),
                          elements(out, dtype(), position_of(piece, begin + done) - first, length).begin());
      }
    }
  }

  void will_read(std::int64_t first, std::int64_t count) const override {
    for (const Piece& piece : pieces_) {
      const std::int64_t begin = elements_before(piece, first);
      if (const std::int64_t end = elements_before(piece, first + count); end > begin)
        piece.source.source().will_read(begin, end - begin);
    }
  }

  void list_storages(std::vector<const Storage*>& out) const override {
    for (const Piece& piece : pieces_) piece.source.source().list_storages(out);
  }

  void list_storages_in(std::int64_t first, std::int64_t count,
                        std::vector<const Storage*>& out) const override {
    for (const Piece& piece : pieces_) {
      const std::int64_t begin = elements_before(piece, first);
      if (const std::int64_t end = elements_before(piece, first + count); end > begin)
        piece.source.source().list_storages_in(begin, end - begin, out);
    }
  }

  StoredRun stored_run(std::int64_t first) const override {
    for (const Piece& piece : pieces_) {
      const std::int64_t begin = elements_before(piece, first);
      if (elements_before(piece, first + 1) == begin) continue;
      if (row_length(piece) < piece.source.numel()) break;  // a run for each row is too little to be of use
      return piece.source.source().stored_run(begin);
    }
    return Source::stored_run(first);
  }

  [[nodiscard]] const std::vector<Piece>& pieces() const { return pieces_; }

 private:
  /// The number of the piece's elements that come before this position of the full tensor.
  std::int64_t elements_before(const Piece& piece, std::int64_t position) const {
    std::int64_t count = 0;
    std::int64_t slice = piece.source.numel();
    for (std::size_t dim = 0; dim < strides_.size(); ++dim) {
      const std::int64_t size = piece.source.shape()[dim];
      const std::int64_t index = (position / strides_[dim]) - piece.origin[dim];
      slice /= size;
      count += std::clamp<std::int64_t>(index, 0, size) * slice;
      if (index < 0 || index >= size) break;
      position %= strides_[dim];
    }
    return count;
  }

  /// The position of one of the piece's elements in the full tensor.
  std::int64_t position_of(const Piece& piece, std::int64_t element) const {
    std::int64_t position = 0;
    for (std::size_t dim = strides_.size(); dim-- > 0;) {
      const std::int64_t size = piece.source.shape()[dim];
      position += (piece.origin[dim] + (element % size)) * strides_[dim];
      element /= size;
    }
    return position;
  }

  /// The length of the piece's contiguous runs in the full tensor.
  std::int64_t row_length(const Piece& piece) const {
    std::int64_t length = 1;
    for (std::size_t dim = strides_.size(); dim-- > 0;) {
      length *= piece.source.shape()[dim];
      if (piece.source.shape()[dim] != shape()[dim]) break;
    }
    return length;
  }

  Shape strides_;
  std::vector<Piece> pieces_;
};

class DeferredTensor final : public Tensor::Source {
 public:
  DeferredTensor(DType dtype, Shape shape, SourcePtr bytes, std::function<Tensor()> open)
      : Source(dtype, std::move(shape)), bytes_(std::move(bytes)), stored_([this, open = std::move(open)] {
          return in_file(bytes_->name(), [&] {
            Tensor tensor = open();
            require_layout(tensor, this->dtype(), this->shape());
            return tensor;
          });
        }) {}

  void read(std::int64_t first, std::span<std::byte> out) const override { stored_.get().read(first, out); }

  void will_read(std::int64_t first, std::int64_t count) const override {
    constexpr std::uint64_t kLongestDescription = 16 * kKiB;
    const std::uint64_t width = element_size(dtype());
    const std::uint64_t elements = static_cast<std::uint64_t>(numel()) * width;
    const std::uint64_t around =
        std::min(bytes_->size() - std::min(bytes_->size(), elements), kLongestDescription);
    if (first == 0) {
      bytes_->will_read(0, around);
      bytes_->will_read(bytes_->size() - around, around);
    }
    bytes_->will_read(static_cast<std::uint64_t>(first) * width,
                      (static_cast<std::uint64_t>(count) * width) + around);
  }
  void list_storages(std::vector<const Storage*>& out) const override {
    stored_.get().source().list_storages(out);
  }

  StoredRun stored_run(std::int64_t first) const override { return stored_.get().source().stored_run(first); }

 private:
  SourcePtr bytes_;
  Lazy<Tensor> stored_;
};

std::string box_text(const Piece& piece) {
  return fmt::format("{} at {}", shape_text(piece.source.shape()), shape_text(piece.origin));
}

bool lies_inside(const Piece& piece, const Shape& whole) {
  const Shape& size = piece.source.shape();
  if (size.size() != whole.size() || piece.origin.size() != whole.size()) return false;
  for (std::size_t dim = 0; dim < whole.size(); ++dim) {
    if (piece.origin[dim] < 0 || size[dim] > whole[dim] - piece.origin[dim]) return false;
  }
  return true;
}

bool overlap_along(const Piece& a, const Piece& b, std::size_t dim) {
  return a.origin[dim] < b.origin[dim] + b.source.shape()[dim] &&
         b.origin[dim] < a.origin[dim] + a.source.shape()[dim];
}

bool overlap(const Piece& a, const Piece& b) {
  for (std::size_t dim = 0; dim < a.origin.size(); ++dim) {
    if (!overlap_along(a, b, dim)) return false;
  }
  return true;
}

/// Sweeps along the dimension with the most splits, so that each piece is compared only with its neighbours.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(const std::vector<Piece>& pieces,
                                                                std::vector<std::size_t> order) {
  if (order.size() < 2) return std::nullopt;
  const std::size_t rank = pieces[order[0]].origin.size();
  if (rank == 0) return std::pair(order[0], order[1]);
  std::vector<std::size_t> cuts(rank);
  for (std::size_t dim = 0; dim < rank; ++dim) {
    std::set<std::int64_t> starts;
    for (const std::size_t index : order) starts.insert(pieces[index].origin[dim]);
    cuts[dim] = starts.size();
  }
  const auto dim = static_cast<std::size_t>(std::ranges::max_element(cuts) - cuts.begin());
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return pieces[index].origin[dim]; });
  for (auto a = order.begin(); a != order.end(); ++a) {
    for (auto b = a + 1; b != order.end() && overlap_along(pieces[*a], pieces[*b], dim); ++b) {
      if (overlap(pieces[*a], pieces[*b])) return std::pair(*a, *b);
    }
  }
  return std::nullopt;
}

}  // namespace

Tensor striped(FlatParts parts, Stripes stripes, Shape shape) {
  return Tensor(std::make_shared<StripedTensor>(std::move(parts), stripes, std::move(shape)));
}

Tensor reshaped(const Tensor& tensor, Shape shape) {
  return striped(std::make_shared<std::vector<Tensor>>(1, tensor), {.length = tensor.numel()},
                 std::move(shape));
}

Tensor assemble(DType dtype, Shape shape, std::vector<Piece> pieces,
                const std::function<std::string(std::size_t)>& file_of) {
  std::vector<std::size_t> filled;
  std::int64_t covered = 0;
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const Piece& piece = pieces[index];
    if (piece.source.numel() == 0) continue;
    if (piece.source.dtype() != dtype || !lies_inside(piece, shape)) {
      fail(ErrorKind::corrupt, file_of(index),
           "this file's piece, {} {}, does not fit the full tensor, {} {}", dtype_name(piece.source.dtype()),
           box_text(piece), dtype_name(dtype), shape_text(shape));
    }
    covered = checked_add(covered, piece.source.numel());
    filled.push_back(index);
  }
  if (const auto pair = find_overlap(pieces, filled)) {
    fail(ErrorKind::corrupt, file_of(pair->second), "this file's piece {} overlaps the piece {} in {}",
         box_text(pieces[pair->second]), box_text(pieces[pair->first]), file_of(pair->first));
  }
  if (covered != element_count(shape)) {
    corrupt("the tensor's pieces leave a gap: they hold {} of the {} elements of {}; a shard is missing",
            covered, element_count(shape), shape_text(shape));
  }
  if (filled.size() == 1) return pieces[filled.front()].source;
  std::erase_if(pieces, [](const Piece& piece) { return piece.source.numel() == 0; });
  return Tensor(std::make_shared<AssembledTensor>(dtype, std::move(shape), std::move(pieces)));
}

Tensor with_pieces_for(const Tensor& tensor, std::int64_t first_row, std::int64_t rows) {
  const auto* assembled = dynamic_cast<const AssembledTensor*>(&tensor.source());
  if (assembled == nullptr) return tensor;
  std::vector<Piece> pieces;
  std::ranges::copy_if(assembled->pieces(), std::back_inserter(pieces), [&](const Piece& piece) {
    return piece.origin.front() < first_row + rows &&
           first_row < piece.origin.front() + piece.source.shape().front();
  });
  return Tensor(std::make_shared<AssembledTensor>(tensor.dtype(), tensor.shape(), std::move(pieces)));
}

Tensor deferred(DType dtype, Shape shape, SourcePtr stored, std::function<Tensor()> open) {
  return Tensor(
      std::make_shared<DeferredTensor>(dtype, std::move(shape), std::move(stored), std::move(open)));
}

void require_layout(const Tensor& tensor, DType dtype, const Shape& shape) {
  if (tensor.dtype() != dtype || tensor.shape() != shape) {
    corrupt("the stored tensor is {} {}, but {} {} was expected; the files are not from one checkpoint",
            dtype_name(tensor.dtype()), shape_text(tensor.shape()), dtype_name(dtype), shape_text(shape));
  }
}

}  // namespace ckpt
