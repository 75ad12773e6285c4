#include "io/limits.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace ckpt {
namespace {

thread_local const LimitsPtr* limits_in_force = nullptr;

}  // namespace

LimitScope::LimitScope(LimitsPtr limits)
    : limits_(std::move(limits)), outer_(std::exchange(limits_in_force, limits_ ? &limits_ : nullptr)) {}

LimitScope::~LimitScope() {
  limits_in_force = outer_;
}

LimitsPtr LimitScope::current() {
  return limits_in_force != nullptr ? *limits_in_force : nullptr;
}

void require_within(Limit limit, std::uint64_t amount, std::string_view what) {
  static constexpr Limits kDefaults;
  const std::uint64_t most = (limits_in_force != nullptr ? **limits_in_force : kDefaults).*limit;
  if (amount <= most) return;
  const std::string_view name = std::ranges::find(kLimitNames, limit, &NamedLimit::limit)->name;
  unsupported({{Action::raise_limit, "with a larger N if you trust the file", fmt::format("{}=N", name)}},
              "{} exceeds the limit {}={}", what, name, most);
}

void require_growth_within(Limit limit, std::uint64_t from, std::uint64_t to, std::uint64_t allowance,
                           std::string_view what) {
  if (to > allowance) require_within(limit, to / std::max<std::uint64_t>(from, 1), what);
}

}  // namespace ckpt
