#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace ckpt {

/// Zeros that start on a cache line, since a 64-byte load that straddles two takes twice as long.
class AlignedFloats {
 public:
  explicit AlignedFloats(std::size_t count) : memory_(count + (kCacheLine / sizeof(float))) {
    void* start = memory_.data();
    std::size_t room = memory_.size() * sizeof(float);
    values_ = {static_cast<float*>(std::align(kCacheLine, count * sizeof(float), start, room)), count};
  }
  AlignedFloats(AlignedFloats&&) = default;
  AlignedFloats& operator=(AlignedFloats&&) = default;

  [[nodiscard]] std::span<float> values() const { return values_; }

 private:
  static constexpr std::size_t kCacheLine = 64;

  std::vector<float> memory_;
  std::span<float> values_;
};

}  // namespace ckpt
