#include "progress.hpp"

#include <algorithm>
#include <cstdio>

#include <fmt/format.h>
#include <unistd.h>

#include "base/text.hpp"
#include "units.hpp"
#include "wrap.hpp"

namespace ckpt::cli {
namespace {

constexpr std::chrono::milliseconds kFirstDelay{400};
constexpr std::chrono::milliseconds kInterval{100};
constexpr std::size_t kBarWidth = 24;

}  // namespace

void ProgressBar::update(std::uint64_t done, std::uint64_t total) {
  const Clock::time_point now = Clock::now();
  if (done < done_) {  // another pass has begun
    start_ = now;
    next_draw_ = now + kFirstDelay;
  }
  done_ = done;
  if (now < next_draw_ || done == 0) return;
  next_draw_ = now + kInterval;

  const double rate = static_cast<double>(done) / std::chrono::duration<double>(now - start_).count();
  const std::string speed = size_text(static_cast<std::uint64_t>(rate));
  std::string line = fmt::format("{}  {}/s", size_text(done), speed);
  if (total >= done) {
    const double share = static_cast<double>(done) / static_cast<double>(total);
    line =
        fmt::format("[{:<{}}] {} of {}  {}/s  {} left",
                    std::string(static_cast<std::size_t>(share * kBarWidth), '#'), kBarWidth, size_text(done),
                    size_text(total), speed, duration_text(static_cast<double>(total - done) / rate));
  }
  draw(std::move(line));
}

void ProgressBar::draw(std::string line) {
  line.resize(std::min(line.size(), terminal_width(STDERR_FILENO).value_or(80) - 1));
  std::fputs(("\r" + line + "\x1b[K").c_str(), stderr);
  drawn_ = true;
}

void ProgressBar::erase() {
  if (drawn_) std::fputs("\r\x1b[K", stderr);
  drawn_ = false;
}

}  // namespace ckpt::cli
