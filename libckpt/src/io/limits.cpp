#include "io/limits.hpp"

#include <array>
#include <atomic>

#include "io/fail.hpp"

namespace ckpt {
namespace {

struct Setting {
  std::string_view name;
  std::atomic<std::uint64_t> value;
};

std::array<Setting, 6>& settings() {
  static std::array<Setting, 6> by_limit = {{
      {"depth", 2000},  // twice what Python's own recursion limit lets it pickle
      {"pickle-bytes", 4'000'000'000},
      {"nodes", 200'000'000},
      {"rank", 64},  // where PyTorch's kernels stop
      {"inflation", 200},
      {"expansion", 1000},
  }};
  return by_limit;
}

Setting& setting(Limit limit) {
  return settings().at(static_cast<std::size_t>(limit));
}

[[noreturn]] void refuse(Limit limit, std::string_view what) {
  unsupported("{0} is past the limit {1}={2}; if you trust the file, raise it with --limit {1}=N", what,
              limit_name(limit), limit_value(limit));
}

}  // namespace

std::string_view limit_name(Limit limit) {
  return setting(limit).name;
}

std::optional<Limit> limit_from_name(std::string_view name) {
  for (std::size_t index = 0; index < settings().size(); ++index) {
    if (settings().at(index).name == name) return static_cast<Limit>(index);
  }
  return std::nullopt;
}

std::uint64_t limit_value(Limit limit) {
  return setting(limit).value.load(std::memory_order_relaxed);
}

void set_limit(Limit limit, std::uint64_t value) {
  setting(limit).value = value;
}

void require_within(Limit limit, std::uint64_t amount, std::string_view what) {
  if (amount > limit_value(limit)) refuse(limit, what);
}

void require_growth_within(Limit limit, std::uint64_t from, std::uint64_t to, std::uint64_t allowance,
                           std::string_view what) {
  if (to > allowance) require_within(limit, to / std::max<std::uint64_t>(from, 1), what);
}

}  // namespace ckpt
