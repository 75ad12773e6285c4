// These use the io layer alone, so that they can be built under TSan.
#include "exec/executor.hpp"

#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>

#include "base/crc.hpp"
#include "base/fail.hpp"
#include "exec/budget.hpp"
#include "io/storage.hpp"

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kJobs = 2000;

std::vector<std::size_t> all_in_order() {
  std::vector<std::size_t> indices(kJobs);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

TEST_CASE("folds and turns come in order, and progress adds up, on many threads") {
  std::uint64_t reported = 0;
  Executor executor(
      {.threads = 8, .progress = [&](std::uint64_t done, std::uint64_t /*total*/) { reported = done; }});
  std::vector<std::size_t> folded;
  executor.run_and_fold(
      kJobs, [](std::size_t index, Workspace& /*workspace*/) { return index; },
      [&](std::size_t /*index*/, std::size_t result) { folded.push_back(result); });
  CHECK(folded == all_in_order());

  std::vector<std::size_t> turns;
  executor.run_in_turns(kJobs,
                        [&](std::size_t index, Workspace& /*workspace*/, const Executor::InTurn& in_turn) {
                          in_turn([&] { turns.push_back(index); });
                          executor.advance(3);
                        });
  CHECK(turns == all_in_order());
  CHECK(reported == 3 * kJobs);
}

TEST_CASE("a failure or a cancellation frees the jobs that wait for their turn, and the lowest error wins") {
  std::atomic<bool> cancel = false;
  const Executor executor({.threads = 8, .cancel = &cancel});
  const auto fail_from_100 = [](std::size_t index, Workspace& /*workspace*/,
                                const Executor::InTurn& in_turn) {
    if (index >= 100 && index % 2 == 0) corrupt("job {}", index);
    in_turn([] {});
  };
  CHECK_THROWS_WITH(executor.run_in_turns(kJobs, fail_from_100), "job 100");
  const auto cancel_at_100 = [&](std::size_t index, Workspace& /*workspace*/,
                                 const Executor::InTurn& in_turn) {
    in_turn([&] { cancel = index >= 100; });
  };
  CHECK_THROWS_WITH(executor.run_in_turns(kJobs, cancel_at_100), "interrupted");
}

TEST_CASE("a storage joins the CRCs of what many threads read") {
  constexpr std::size_t kPiece = 100;
  std::string content(kJobs * kPiece, '\0');
  std::iota(content.begin(), content.end(), 0);
  const Storage storage(memory_source("shared", content), crc_of(bytes_of(content)));
  Executor({.threads = 8}).run(kJobs, [&](std::size_t index, Workspace& workspace) {
    storage.read(index * 7 % kJobs * kPiece, workspace.first.take(kPiece));
  });
  CHECK(storage.unchecked().empty());
  CHECK_NOTHROW(storage.verify());
}

TEST_CASE("a read that overlaps earlier ones leaves nothing to read again") {
  std::string content(1000, '\0');
  std::iota(content.begin(), content.end(), 0);
  const std::uint32_t crc = crc_of(bytes_of(content));
  for (const bool is_damaged : {false, true}) {
    if (is_damaged) content[500] = '?';
    const Storage storage(memory_source("sampled", content), crc);
    Buffer buffer;
    for (const auto [offset, size] : {Storage::Range{10, 8}, {400, 8}, {990, 10}, {0, 404}, {300, 700}})
      storage.read(offset, buffer.take(size));
    CHECK(storage.unchecked().empty());
    CHECK(damage_in([&] { storage.verify(); }).empty() == !is_damaged);
  }
}

TEST_CASE("the tightest cgroup limit counts, and a memory budget costs threads") {
  const fs::path root = fs::temp_directory_path() / ("ckpt-test-" + std::to_string(std::random_device()()));
  const auto write = [&](const fs::path& name, const char* text) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  write("version-2", "0::/job/step");
  write("job/cpu.max", "250000 100000");
  write("job/memory.max", "9000");
  write("job/step/cpu.max", "max 100000");
  write("job/step/memory.max", "5000");
  write("version-1", "4:cpu,cpuacct:/pod\n3:memory:/pod");
  write("cpu,cpuacct/pod/cpu.cfs_quota_us", "400000");
  write("cpu,cpuacct/pod/cpu.cfs_period_us", "100000");
  write("memory/pod/memory.limit_in_bytes", "7000");
  const Allowance first = cgroup_allowance(root / "version-1", root);
  const Allowance second = cgroup_allowance(root / "version-2", root);
  fs::remove_all(root);
  CHECK(std::tuple(first.cores, first.memory, second.cores, second.memory) ==
        std::tuple(4U, 7000U, 3U, 5000U));
  CHECK(thread_count({.threads = 16, .memory = 40 * kMiB}) == 3);
  CHECK(thread_count({.threads = 16, .memory = 1}) == 1);
}

}  // namespace
}  // namespace ckpt::test
