#include "formats/packed/writer.hpp"

#include <algorithm>

#include "base/crc.hpp"
#include "codecs/plane_codec.hpp"
#include "tensor/numbers.hpp"

namespace ckpt::packed {
namespace {

// A smaller tensor gains less from a block of its own than the block costs.
constexpr std::uint64_t kSmallestRegion = kKiB;
// Format detection reads this many bytes, and should not have to decode a block of tensor data for them.
constexpr std::uint64_t kHead = 512;
// A buffer keeps this much free before a block, so that one write takes the block and its header.
constexpr std::size_t kHeadroom = 64;
static_assert(kHeadroom >= kLongestBlockHeader);

ElementLayout layout_of(DType dtype) {
  const std::size_t width = number_size(dtype);
  return {static_cast<std::uint8_t>(width),
          dtype == DType::bfloat16 || dtype == DType::float32 || dtype == DType::complex64};
}

struct Cut {
  std::vector<Block> blocks;
  std::vector<const ByteSource*> bases;  // by block; null for none

  /// Adds blocks up to `end`.
  void extend(std::uint64_t end, const Region* region) {
    for (std::uint64_t offset = size(); offset < end; offset = size()) {
      Block& block = blocks.emplace_back(
          Block{.offset = offset,
                .size = static_cast<std::uint32_t>(std::min<std::uint64_t>(end - offset, kBlockSize))});
      bases.push_back(region != nullptr && region->in_base ? region->in_base->file.get() : nullptr);
      if (region != nullptr) block.layout = layout_of(region->dtype);
      if (bases.back() == nullptr) continue;
      block.base_file = region->in_base->position;
      block.base_offset = region->in_base->offset + (offset - region->offset);
    }
  }

  [[nodiscard]] std::uint64_t size() const {
    return blocks.empty() ? 0 : blocks.back().offset + blocks.back().size;
  }
};

Cut cut_into_blocks(std::uint64_t file_size, std::vector<Region>& regions) {
  std::ranges::stable_sort(regions, {},
                           [](const Region& region) { return std::pair(region.offset, ~region.size); });
  Cut cut;
  for (const Region& region : regions) {
    const std::uint64_t width = layout_of(region.dtype).width;
    const std::uint64_t taken = std::max({cut.size(), kHead, region.offset}) - region.offset;
    const std::uint64_t skipped = divide_up(taken, width) * width;
    if (skipped + kSmallestRegion > region.size) continue;
    cut.extend(region.offset + skipped, nullptr);
    cut.extend(region.offset + region.size, &region);
  }
  cut.extend(file_size, nullptr);
  return cut;
}

/// Settles the block's kind, and returns what to store for it. At least kHeadroom bytes of the buffer
/// lie before that.
std::span<std::byte> encode(Block& block, std::span<const std::byte> bytes, const ByteSource* base, int level,
                            Buffer& buffer) {
  const std::size_t room = most_encoded_size(bytes.size(), block.layout);
  if (base == nullptr)
    return encode_planes(block.layout, level, bytes, buffer.take(kHeadroom + room).last(room));
  const std::span<std::byte> both = buffer.take(kHeadroom + (2 * room)).subspan(kHeadroom);
  const std::span<std::byte> earlier = both.first(bytes.size());
  base->read(block.base_offset, earlier);
  if (std::ranges::equal(earlier, bytes)) {
    block.kind = Block::Kind::same_as_base;
    return both.first(0);
  }
  take_difference(block.layout.width, bytes, earlier);
  const ElementLayout of_integers{block.layout.width};
  const std::span<std::byte> difference = encode_planes(of_integers, level, earlier, both.last(room));
  // Weights that have moved far pack better by themselves, though hardly ever to less than half.
  if (difference.size() > bytes.size() / 2) {
    const std::span<std::byte> plain = encode_planes(block.layout, level, bytes, both.first(room));
    if (plain.size() <= difference.size()) return plain;
  }
  block.kind = Block::Kind::difference;
  block.layout = of_integers;
  return difference;
}

/// Extends what encode() returned into the room before it.
std::span<const std::byte> with_header(const Block& block, std::span<std::byte> stored) {
  const std::string header = block_header(block);
  const std::span whole(stored.data() - header.size(), header.size() + stored.size());
  std::ranges::copy(bytes_of(header), whole.begin());
  return whole;
}

}  // namespace

Writer::Writer(ByteSink& sink, const Index& planned, int level, Executor& executor)
    : sink_(sink), level_(level), executor_(executor) {
  const std::string start = header_and_contents(planned);
  sink_.write(0, bytes_of(start));
  size_ = start.size();
}

FileRecord Writer::add(std::string name, const ByteSource& file, std::vector<Region> regions) {
  Cut cut = cut_into_blocks(file.size(), regions);
  Sha256 sha;
  executor_.run_in_turns(
      cut.blocks.size(), [&](std::size_t index, Workspace& workspace, const Executor::InTurn& in_turn) {
        Block& block = cut.blocks[index];
        const std::span<std::byte> bytes = workspace.first.take(block.size);
        file.read(block.offset, bytes);
        block.crc = crc_of(bytes);
        const std::span<std::byte> stored = encode(block, bytes, cut.bases[index], level_, workspace.second);
        block.stored_size = static_cast<std::uint32_t>(stored.size());
        const std::span<const std::byte> whole = with_header(block, stored);
        std::uint64_t start = 0;
        in_turn([&] {
          sha.add(bytes);
          start = std::exchange(size_, size_ + whole.size());
        });
        block.stored_offset = start + whole.size() - stored.size();
        sink_.write(start, whole);
        executor_.advance(block.size);
      });
  return {std::move(name), file.size(), sha.finish(), std::move(cut.blocks)};
}

std::uint64_t Writer::finish(const Index& index) {
  const std::string end = index_and_trailer(index);
  sink_.write(size_, bytes_of(end));
  return size_ + end.size();
}

}  // namespace ckpt::packed
