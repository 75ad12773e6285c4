#include <array>
#include <barrier>
#include <thread>

#include "fixtures.hpp"

namespace ckpt::test {
namespace {

constexpr std::int64_t kRanks = 2;
constexpr std::int64_t kRowsOfRank = 100;

using ByRank = std::array<std::string, kRanks>;

std::string shard_file(std::int32_t first) {
  Checkpoint checkpoint;
  checkpoint.root = checkpoint.tree.tensor(counting_tensor({kRowsOfRank}, first));
  return saved_bytes(checkpoint);
}

/// Each rank is a thread that has its rows from a file of its own. Returns what each one threw.
ByRank reshard_as_ranks(const ByRank& files, const std::filesystem::path& folder) {
  std::barrier<> meeting(kRanks);
  std::vector<std::string> messages(kRanks);
  ByRank errors;
  const auto work = [&](std::int64_t rank) {
    const auto own = static_cast<std::size_t>(rank);
    const auto exchange = [&](std::string message) {
      messages[own] = std::move(message);
      meeting.arrive_and_wait();
      std::vector<std::string> all = messages;
      meeting.arrive_and_wait();
      return all;
    };
    try {
      const Tensor shard = open(memory_source("shard.pt", files.at(own))).root.tensor();
      Checkpoint checkpoint;
      checkpoint.root = checkpoint.tree.dict();
      checkpoint.tree.set(
          checkpoint.root, "fc.weight",
          checkpoint.tree.tensor(whole_of_shard(shard, rank * kRowsOfRank, kRanks * kRowsOfRank)));
      reshard(
          checkpoint, folder,
          {.world_size = kRanks, .ranks_hold_shards = true, .save = {.team = Team{rank, kRanks, exchange}}});
    } catch (const Error& error) {
      errors.at(own) = error.what();
    }
    meeting.arrive_and_drop();
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  return errors;
}

TEST_CASE("ranks that hold shards write whole tensors") {
  const ScratchFolder scratch;
  REQUIRE(reshard_as_ranks({shard_file(0), shard_file(kRowsOfRank)}, scratch.path / "out") == ByRank());
  CHECK(open(scratch.path / "out").root.at("fc.weight").tensor().read_all() ==
        counting_tensor({kRanks * kRowsOfRank}).read_all());
}

TEST_CASE("damage in one rank's shard stops all ranks, and leaves no output") {
  const ScratchFolder scratch;
  std::string damaged = shard_file(kRowsOfRank);
  damaged.at(damaged.find(counting_tensor({kRowsOfRank}, kRowsOfRank).read_all())) ^= 1;
  for (const std::string& error : reshard_as_ranks({shard_file(0), damaged}, scratch.path / "out"))
    CHECK_THAT(error, ContainsSubstring("rank 1: shard.pt") && ContainsSubstring("CRC"));
  CHECK(std::filesystem::is_empty(scratch.path));
}

}  // namespace
}  // namespace ckpt::test
