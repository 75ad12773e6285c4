#include "ckpt/team.hpp"

#include "base/fail.hpp"
#include "io/byte_reader.hpp"
#include "stream/shared_checksums.hpp"

namespace ckpt {

// For each run: the storage's position in `uses`, the offset, the size and the CRC.
std::string checked_runs(std::span<const StorageUse> uses) {
  std::string message;
  for (std::size_t index = 0; index < uses.size(); ++index) {
    for (const auto& [range, crc] : uses[index].storage->checked()) {
      append<std::uint64_t>(message, index);
      append<std::uint64_t>(message, range.offset);
      append<std::uint64_t>(message, range.size);
      append<std::uint32_t>(message, crc);
    }
  }
  return message;
}

void verify_share(Executor& executor, std::span<const StorageUse> uses, std::vector<std::string> messages,
                  std::int64_t rank) {
  const auto is_own = [&](std::uint64_t index) { return std::cmp_equal(index % messages.size(), rank); };
  for (std::string& message : messages) {
    const std::size_t size = message.size();
    for (ByteReader in(memory_source("a member's message", std::move(message))); in.position() < size;) {
      const auto index = in.number<std::uint64_t>();
      const Storage::CheckedRange checked{{in.number<std::uint64_t>(), in.number<std::uint64_t>()},
                                          in.number<std::uint32_t>()};
      if (index >= uses.size())
        bad_request("the ranks have opened different checkpoints; give every rank the same input");
      if (is_own(index)) uses[index].storage->adopt(checked);
    }
  }
  std::vector<StorageUse> own;
  for (std::size_t index = 0; index < uses.size(); ++index) {
    if (is_own(index)) own.push_back(uses[index]);
  }
  verify_checksums(executor, own);
}

void verify_together(std::span<const NamedTensor> tensors, const Team& team, const RunOptions& run) {
  const std::vector<StorageUse> uses = checksummed_storages(tensors);
  Executor executor(run);
  verify_share(executor, uses, team.exchange(checked_runs(uses)), team.rank);
  team.exchange({});  // nobody goes on before all is known to be sound
}

}  // namespace ckpt
