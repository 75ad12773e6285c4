#include "stream/zero_runs.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "exec/executor.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

// A bias may well be zero, and so may the last few bytes of any number.
constexpr std::uint64_t kShortestInsideTensor = 64;
constexpr std::uint64_t kShortestAtEnd = 4 * kKiB;
constexpr std::uint64_t kShortestHole = 64 * kKiB;

/// Follows the zeros through the storages of one file, in their order there.
class ZeroRuns {
 public:
  ZeroRuns(Evidence needed, const std::set<const Storage*>& matrices, std::set<const Storage*>& unwritten)
      : needed_(needed), matrices_(matrices), unwritten_(unwritten) {}

  void add(const Storage& storage, const Executor& executor) {
    std::uint64_t own = 0;  // of the current run's zeros, those in this storage
    for (std::uint64_t offset = 0; offset < storage.size(); offset += kBlockSize) {
      executor.throw_if_cancelled();
      const std::span<std::byte> block =
          buffer_.take(std::min<std::uint64_t>(kBlockSize, storage.size() - offset));
      storage.read(offset, block);
      for (const std::byte byte : block) {
        if (byte == std::byte{0}) {
          ++own;
        } else if (own > 0 || length_ > 0) {
          if (length_ + own >= kShortestHole) take(storage, own);
          end_run(needed_ == Evidence::any && cuts_a_tensor_ && length_ >= kShortestHole);
          own = 0;
        }
      }
    }
    take(storage, own);
  }

  void finish() {
    const bool is_long = length_ >= kShortestAtEnd;
    const auto has_matrix_from = [this](std::ptrdiff_t first) {
      return std::ranges::any_of(touched_ | std::views::drop(first),
                                 [this](const Storage* storage) { return matrices_.contains(storage); });
    };
    end_run(needed_ == Evidence::any ? cuts_a_tensor_ || (is_long && has_matrix_from(0))
                                     : cuts_a_tensor_ && is_long && has_matrix_from(1));
  }

 private:
  void take(const Storage& storage, std::uint64_t zeros) {
    if (zeros == 0) return;
    length_ += zeros;
    touched_.push_back(&storage);
    cuts_a_tensor_ = cuts_a_tensor_ || (zeros < storage.size() && zeros >= kShortestInsideTensor);
  }

  void end_run(bool is_suspect) {
    if (is_suspect) unwritten_.insert(touched_.begin(), touched_.end());
    length_ = 0;
    cuts_a_tensor_ = false;
    touched_.clear();
  }

  Evidence needed_;
  const std::set<const Storage*>& matrices_;
  std::set<const Storage*>& unwritten_;
  Buffer buffer_;
  std::uint64_t length_ = 0;
  bool cuts_a_tensor_ = false;
  std::vector<const Storage*> touched_;
};

bool is_zero_from(const Storage& storage, std::uint64_t start) {
  std::vector<std::byte> block;
  for (std::uint64_t offset = start; offset < storage.size(); offset += block.size()) {
    block.resize(std::min<std::uint64_t>(storage.size() - offset,
                                         offset == start ? kShortestInsideTensor : kBlockSize));
    storage.read(offset, block);
    if (std::ranges::count(block, std::byte{0}) != std::ssize(block)) return false;
  }
  return true;
}

using ByOffset = std::map<std::uint64_t, const Storage*>;

/// The storage in which the zeros at the end of a file begin, or the end if they do not begin inside one.
ByOffset::const_iterator start_of_final_zeros(const ByOffset& storages) {
  const auto last = std::ranges::find_if_not(
      storages | std::views::reverse, [](const auto& entry) { return is_zero_from(*entry.second, 0); });
  if (last.base() == storages.begin()) return storages.end();
  const Storage& storage = *last->second;
  return is_zero_from(storage, storage.size() - std::min(storage.size(), kShortestInsideTensor))
             ? std::prev(last.base())
             : storages.end();
}

}  // namespace

std::vector<bool> find_unwritten(std::span<const NamedTensor> tensors, Evidence needed,
                                 const RunOptions& run) {
  std::set<const Storage*> matrices;
  std::vector<std::vector<const Storage*>> storages(tensors.size());
  std::map<const ByteSource*, ByOffset> by_file;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    tensors[index].tensor.source().list_storages(storages[index]);
    for (const Storage* storage : storages[index]) {
      // What is held in memory, such as a copied step count, was not read from a file here.
      if (storage->has_checksum() || storage->size() == 0 || storage->place().offset == 0) continue;
      by_file[storage->place().file].emplace(storage->place().offset, storage);
      if (tensors[index].tensor.shape().size() > 1) matrices.insert(storage);
    }
  }
  const Executor executor(run);
  std::set<const Storage*> unwritten;
  for (const auto& [file, in_order] : by_file) {
    const auto first = needed == Evidence::strong ? start_of_final_zeros(in_order) : in_order.begin();
    ZeroRuns runs(needed, matrices, unwritten);
    for (const Storage* storage : std::ranges::subrange(first, in_order.end()) | std::views::values) {
      std::ignore =
          damage_in([&] { runs.add(*storage, executor); });  // a whole tensor may lie in a cut storage
    }
    runs.finish();
  }
  std::vector<bool> found;
  for (const std::vector<const Storage*>& own : storages)
    found.push_back(
        std::ranges::any_of(own, [&](const Storage* storage) { return unwritten.contains(storage); }));
  return found;
}

}  // namespace ckpt
