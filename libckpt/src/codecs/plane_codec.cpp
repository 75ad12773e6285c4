#include "codecs/plane_codec.hpp"

#include <array>

#define ZSTD_STATIC_LINKING_ONLY  // for the name of one parameter, which the shared library takes too
#include <zstd.h>

#include "base/bytes.hpp"

namespace ckpt {
namespace {

enum class Method : std::uint8_t { store, entropy_only, with_matches };

/// One thread's contexts and scratch memory.
struct Tools {
  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> compressor{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decompressor{ZSTD_createDCtx(), ZSTD_freeDCtx};
  Buffer planes;
  Buffer trial;
};

Tools& own_tools() {
  thread_local Tools tools;
  if (!tools.compressor || !tools.decompressor) throw std::bad_alloc();
  return tools;
}

/// Judges by how often two sampled bytes are equal: 1 in 256 for noise.
Method method_for(std::span<const std::byte> plane) {
  constexpr std::size_t kRuns = 16;
  constexpr std::size_t kRun = 256;
  constexpr double kSampled = kRuns * kRun;
  if (plane.size() < kRuns * kRun) return Method::with_matches;
  std::array<std::uint32_t, 256> counts{};
  for (std::size_t run = 0; run < kRuns; ++run) {
    for (const std::byte byte : plane.subspan(run * (plane.size() / kRuns), kRun))
      ++counts[std::to_integer<std::size_t>(byte)];
  }
  double pairs = 0;
  for (const double count : counts) pairs += count * (count - 1);
  const double chance = pairs / (kSampled * (kSampled - 1));
  // Huffman codes gain under 1% on the first, and cannot go below a bit per byte on the second.
  if (chance < 1.08 / 256) return Method::store;
  return chance > 0.45 ? Method::with_matches : Method::entropy_only;
}

/// Returns the size, or that of `out` if the frame does not come out smaller.
std::size_t compress(Method method, int level, std::span<const std::byte> plane, std::span<std::byte> out) {
  ZSTD_CCtx* context = own_tools().compressor.get();
  ZSTD_CCtx_reset(context, ZSTD_reset_session_and_parameters);
  ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
  if (method == Method::entropy_only) {
    // Chance matches among exponents cost more than they save, so the search is made to skip them all.
    ZSTD_CCtx_setParameter(context, ZSTD_c_targetLength, ZSTD_TARGETLENGTH_MAX);
    ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, ZSTD_MINMATCH_MAX);
    ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
  }
  const std::size_t size = ZSTD_compress2(context, out.data(), out.size(), plane.data(), plane.size());
  return ZSTD_isError(size) != 0 ? out.size() : size;
}

/// `out` has the plane's size.
std::size_t encode_plane(std::span<const std::byte> plane, bool is_of_numbers, int level,
                         std::span<std::byte> out) {
  const Method method = is_of_numbers ? method_for(plane) : Method::with_matches;
  std::size_t size = method == Method::store ? out.size() : compress(method, 1, plane, out);
  if (level > 1) {
    const std::span<std::byte> trial = own_tools().trial.take(out.size());
    for (const auto& [other, other_level] :
         {std::pair(Method::entropy_only, 1), std::pair(Method::with_matches, level)}) {
      const std::size_t other_size = compress(other, other_level, plane, trial);
      if (other_size < size) std::memcpy(out.data(), trial.data(), size = other_size);
    }
  }
  if (size == out.size()) std::memcpy(out.data(), plane.data(), size);
  return size;
}

}  // namespace

std::span<std::byte> encode_planes(ElementLayout layout, int level, std::span<const std::byte> elements,
                                   std::span<std::byte> out) {
  const std::span<std::byte> planes = own_tools().planes.take(elements.size());
  split_planes(layout, elements, planes);
  const std::size_t plane_size = elements.size() / layout.width;
  std::size_t used = most_encoded_size(0, layout);
  for (std::size_t plane = 0; plane < layout.width; ++plane) {
    const std::size_t size = encode_plane(planes.subspan(plane * plane_size, plane_size), layout.width > 1,
                                          level, out.subspan(used, plane_size));
    store(&out[plane * sizeof(std::uint32_t)], static_cast<std::uint32_t>(size));
    used += size;
  }
  return out.first(used);
}

bool decode_planes(ElementLayout layout, std::span<const std::byte> encoded, std::span<std::byte> elements) {
  if (encoded.size() < most_encoded_size(0, layout)) return false;
  Tools& tools = own_tools();
  const std::span<std::byte> planes = tools.planes.take(elements.size());
  const std::size_t plane_size = elements.size() / layout.width;
  std::span<const std::byte> rest = encoded.subspan(most_encoded_size(0, layout));
  for (std::size_t plane = 0; plane < layout.width; ++plane) {
    const std::size_t size = load<std::uint32_t>(&encoded[plane * sizeof(std::uint32_t)]);
    if (size > rest.size()) return false;
    std::byte* const to = &planes[plane * plane_size];
    if (size == plane_size) {
      std::memcpy(to, rest.data(), size);
    } else if (ZSTD_decompressDCtx(tools.decompressor.get(), to, plane_size, rest.data(), size) !=
               plane_size) {
      return false;
    }
    rest = rest.subspan(size);
  }
  join_planes(layout, planes, elements);
  return rest.empty();
}

}  // namespace ckpt
