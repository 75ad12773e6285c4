#include "codecs/planes.hpp"

#include <bit>

#include "base/bytes.hpp"
#include "base/vectorised.hpp"

namespace ckpt {
namespace {

/// Calls `use` with an unsigned integer of that width.
void with_word(std::size_t width, const auto& use) {
  switch (width) {
    case 2: use(std::uint16_t{}); break;
    case 4: use(std::uint32_t{}); break;
    case 8: use(std::uint64_t{}); break;
    default: use(std::uint8_t{}); break;
  }
}

template <int Turn, typename Word>
Word rotate_top(Word word) {
  if constexpr (Turn == 0 || sizeof(Word) == 1) {
    return word;
  } else {
    constexpr unsigned kBelow = (8 * sizeof(Word)) - 16;
    const Word top = std::rotl(static_cast<std::uint16_t>(word >> kBelow), Turn);
    return static_cast<Word>((word & ((Word{1} << kBelow) - 1)) | (top << kBelow));
  }
}

template <typename Word, int Turn>
void split(const std::byte* __restrict elements, std::byte* __restrict planes, std::size_t count) {
#ifndef __clang__
#pragma GCC ivdep  // the planes do not overlap each other
#endif
  for (std::size_t index = 0; index < count; ++index) {
    const Word word = rotate_top<Turn>(load<Word>(elements + (index * sizeof(Word))));
    for (std::size_t plane = 0; plane < sizeof(Word); ++plane)
      planes[(plane * count) + index] = static_cast<std::byte>(word >> (8 * plane));
  }
}

template <typename Word, int Turn>
void join(const std::byte* __restrict planes, std::byte* __restrict elements, std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    Word word = 0;
    for (std::size_t plane = 0; plane < sizeof(Word); ++plane)
      word |= static_cast<Word>(static_cast<Word>(planes[(plane * count) + index]) << (8 * plane));
    store(elements + (index * sizeof(Word)), rotate_top<Turn>(word));
  }
}

/// Sets each word of `changed` to `combine(it, the word of other)`.
template <typename Word>
void combine_words(std::span<std::byte> changed, const std::byte* __restrict other, const auto& combine) {
  for (std::size_t at = 0; at < changed.size(); at += sizeof(Word))
    store(&changed[at], static_cast<Word>(combine(load<Word>(&changed[at]), load<Word>(other + at))));
}

}  // namespace

CKPT_VECTORISED void split_planes(ElementLayout layout, std::span<const std::byte> elements,
                                  std::span<std::byte> planes) {
  with_word(layout.width, [&]<typename Word>(Word) {
    const std::size_t count = elements.size() / sizeof(Word);
    layout.moves_sign ? split<Word, 1>(elements.data(), planes.data(), count)
                      : split<Word, 0>(elements.data(), planes.data(), count);
  });
}

CKPT_VECTORISED void join_planes(ElementLayout layout, std::span<const std::byte> planes,
                                 std::span<std::byte> elements) {
  with_word(layout.width, [&]<typename Word>(Word) {
    const std::size_t count = elements.size() / sizeof(Word);
    layout.moves_sign ? join<Word, -1>(planes.data(), elements.data(), count)
                      : join<Word, 0>(planes.data(), elements.data(), count);
  });
}

CKPT_VECTORISED void take_difference(std::size_t width, std::span<const std::byte> elements,
                                     std::span<std::byte> base) {
  with_word(width, [&]<typename Word>(Word) {
    combine_words<Word>(base, elements.data(), [](Word earlier, Word later) {
      const auto step = static_cast<Word>(later - earlier);
      return static_cast<Word>(step << 1U) ^ static_cast<Word>(Word{0} - (step >> ((8 * sizeof(Word)) - 1)));
    });
  });
}

CKPT_VECTORISED void add_base(std::size_t width, std::span<const std::byte> base,
                              std::span<std::byte> difference) {
  with_word(width, [&]<typename Word>(Word) {
    combine_words<Word>(difference, base.data(), [](Word zigzag, Word earlier) {
      return earlier + static_cast<Word>((zigzag >> 1U) ^ static_cast<Word>(Word{0} - (zigzag & 1U)));
    });
  });
}

}  // namespace ckpt
