#include "ckpt/team.hpp"

#include "base/fail.hpp"
#include "io/byte_reader.hpp"
#include "stream/checksums.hpp"

namespace ckpt {
namespace {

/// For each run: the storage's position in `uses`, the offset, the size and the CRC.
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

}  // namespace

void verify_together(std::span<const NamedTensor> tensors, const Team& team, const RunOptions& run) {
  const std::vector<StorageUse> uses = checksummed_storages(tensors);
  const auto is_own = [&](std::uint64_t index) {
    return std::cmp_equal(index % static_cast<std::uint64_t>(team.size), team.rank);
  };
  for (std::string& message : team.exchange(checked_runs(uses))) {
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
  Executor executor(run);
  verify_checksums(executor, own);
  team.exchange({});  // nobody goes on before all is known to be sound
}

}  // namespace ckpt
