#pragma once

#include <array>
#include <cstddef>
#include <numeric>

/// Compiles a function, with all that it calls, once per vector width; the loader picks one for the machine.
/// Arm's baseline has vectors already. The sanitizers start too late for such a choice.
#ifdef CKPT_ONE_VECTOR_WIDTH
#define CKPT_VECTORISED [[gnu::flatten]]
#elif defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define CKPT_VECTORISED [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define CKPT_VECTORISED
#endif

namespace ckpt {

/// Running sums side by side. The compiler may not reorder one sum, but it can vectorise these; and their
/// number is fixed, so the result does not depend on the machine's vector width.
constexpr std::size_t kLanes = 16;
using Lanes = std::array<double, kLanes>;

inline double sum_of(const Lanes& lanes) {
  return std::accumulate(lanes.begin(), lanes.end(), 0.0);
}

}  // namespace ckpt
