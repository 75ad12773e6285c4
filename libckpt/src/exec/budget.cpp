#include "exec/budget.hpp"

#include <algorithm>
#include <fstream>

#include <sched.h>

#include "base/bytes.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

// The most that one thread holds: two tiles of a scattered tensor, and scratch memory for them.
constexpr std::uint64_t kMemoryOfThread = 12 * kMiB;

/// 0 where the file or the word is missing, or says "max" or -1.
std::uint64_t number_in(const fs::path& file, int position = 0) {
  std::ifstream in(file);
  std::string word;
  for (int skipped = 0; skipped <= position; ++skipped) {
    if (!(in >> word)) return 0;
  }
  return parse_number<std::uint64_t>(word).value_or(0);
}

template <typename Number>
void tighten(Number& limit, std::uint64_t other) {
  if (other > 0 && (limit == 0 || other < limit)) limit = static_cast<Number>(other);
}

void tighten(Allowance& allowance, const fs::path& group) {
  tighten(allowance.memory, number_in(group / "memory.max"));
  tighten(allowance.memory, number_in(group / "memory.limit_in_bytes"));
  for (const auto& [quota, period] :
       {std::pair(number_in(group / "cpu.max"), number_in(group / "cpu.max", 1)),
        std::pair(number_in(group / "cpu.cfs_quota_us"), number_in(group / "cpu.cfs_period_us"))}) {
    if (period > 0) tighten(allowance.cores, divide_up(quota, period));
  }
}

}  // namespace

Allowance cgroup_allowance(const fs::path& membership, const fs::path& root) {
  Allowance allowance;
  std::ifstream in(membership);
  for (std::string number, controllers, path;
       std::getline(in, number, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    if (!controllers.empty() && controllers != "memory" && controllers.find("cpu") == std::string::npos)
      continue;
    fs::path group = root / controllers;
    tighten(allowance, group);
    for (const fs::path& step : fs::path(path).relative_path()) tighten(allowance, group /= step);
  }
  return allowance;
}

unsigned thread_count(const RunOptions& options) {
  static const Allowance kAllowance = cgroup_allowance();
  unsigned threads = options.threads;
  if (threads == 0) {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0)
      threads = static_cast<unsigned>(CPU_COUNT(&allowed));
    tighten(threads, kAllowance.cores);
    // Two overlap reading with writing even on one core. The cap keeps the buffers small on large machines.
    threads = std::clamp(threads, 2U, 32U);
  }
  if (const std::uint64_t memory = options.memory > 0 ? options.memory : kAllowance.memory / 4; memory > 0)
    tighten(threads, std::max<std::uint64_t>(memory / kMemoryOfThread, 1));
  return threads;
}

}  // namespace ckpt
