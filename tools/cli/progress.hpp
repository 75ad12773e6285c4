#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ckpt::cli {

/// A bar on the terminal's standard error. It appears only for work that takes a while.
class ProgressBar {
 public:
  void update(std::uint64_t done, std::uint64_t total);
  /// Shows any text in the bar's place.
  void draw(std::string line);
  /// Makes room for other output.
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_;
  Clock::time_point next_draw_;
  std::uint64_t done_ = UINT64_MAX;
  bool drawn_ = false;
};

}  // namespace ckpt::cli
