// Parsers check the limits of the open() that they serve. Those reach them through the thread, and not
// through every call: the executor and Lazy hand them on to the work that they run.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "ckpt/io.hpp"

namespace ckpt {

using Limit = std::uint64_t Limits::*;

struct NamedLimit {
  std::string_view name;
  Limit limit;
};

constexpr auto kLimitNames = std::to_array<NamedLimit>({{"depth", &Limits::depth},
                                                        {"pickle-bytes", &Limits::pickle_bytes},
                                                        {"nodes", &Limits::nodes},
                                                        {"rank", &Limits::rank},
                                                        {"inflation", &Limits::inflation},
                                                        {"expansion", &Limits::expansion}});

/// Null stands for the defaults.
using LimitsPtr = std::shared_ptr<const Limits>;

/// While it lives, these limits apply to the thread that made it.
class LimitScope {
 public:
  explicit LimitScope(LimitsPtr limits);
  explicit LimitScope(const Limits& limits) : LimitScope(std::make_shared<Limits>(limits)) {}
  LimitScope(const LimitScope&) = delete;
  LimitScope& operator=(const LimitScope&) = delete;
  ~LimitScope();

  [[nodiscard]] static LimitsPtr current();

 private:
  LimitsPtr limits_;
  const LimitsPtr* outer_;
};

/// Throws if `amount` exceeds the limit. `what` completes "... exceeds the limit".
void require_within(Limit limit, std::uint64_t amount, std::string_view what);

/// For the limits that are ratios. Anything may grow to `allowance` bytes, however small it is.
void require_growth_within(Limit limit, std::uint64_t from, std::uint64_t to, std::uint64_t allowance,
                           std::string_view what);

}  // namespace ckpt
