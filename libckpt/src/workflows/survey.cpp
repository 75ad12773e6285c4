#include "workflows/survey.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ckpt/walk.hpp"

#include "base/crc.hpp"
#include "ops/digest.hpp"
#include "ops/non_finite.hpp"
#include "pytorch/quantization.hpp"
#include "stream/checksums.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

/// The SHA-256 of a file, from the parts that are read anyway. It reads the gaps between them by itself.
class FileHasher {
 public:
  explicit FileHasher(const ByteSource& file) : file_(file) {}

  /// Passes over a part that lies before one that it has had.
  void add(std::uint64_t offset, std::span<const std::byte> bytes) {
    if (offset < done_) return;
    catch_up(offset);
    hash_.add(bytes);
    done_ += bytes.size();
  }

  std::string finish() {
    catch_up(file_.size());
    return hex(hash_.finish());
  }

 private:
  void catch_up(std::uint64_t offset) {
    while (done_ < offset) {
      const std::span<std::byte> gap = buffer_.take(std::min<std::uint64_t>(offset - done_, kBlockSize));
      file_.read(done_, gap);
      hash_.add(gap);
      done_ += gap.size();
    }
  }

  const ByteSource& file_;
  Sha256 hash_;
  Buffer buffer_;
  std::uint64_t done_ = 0;
};

/// Where the tensor's elements lie in the file, if they do so just as read() gives them.
std::optional<std::uint64_t> offset_in(const ByteSource* file, const Tensor& tensor) {
  if (!is_stored_as_read(tensor)) return std::nullopt;
  const Place place = tensor.source().stored_run(0).place;
  return place.file == file ? std::optional(place.offset) : std::nullopt;
}

/// Gives each path of the tree the CRC of the tensor that it is tied to among those that were read.
std::map<std::string, std::uint32_t> by_path(Value root, std::span<const NamedTensor> read,
                                             std::span<const std::uint32_t> crcs) {
  std::vector<NamedTensor> all(read.begin(), read.end());
  std::ranges::move(list_tensors(root), std::back_inserter(all));
  const std::vector<std::size_t> firsts = first_of_ties(all);
  std::map<std::string, std::uint32_t> found;
  for (std::size_t index = read.size(); index < all.size(); ++index) {
    if (firsts[index] < read.size()) found.emplace(all[index].name, crcs[firsts[index]]);
  }
  return found;
}

}  // namespace

Survey survey(const Checkpoint& weights, const ByteSource* file, const RunOptions& run) {
  WeightsHasher hasher(choose_weights(weights.root));
  const std::span<const NamedTensor> tensors = hasher.tensors();
  const Quantization quantization(weights.root);
  std::optional<FileHasher> file_hasher;
  std::vector<std::optional<std::uint64_t>> offsets(tensors.size());
  if (file != nullptr) {
    file_hasher.emplace(*file);
    announce_places(tensors);
    std::ranges::transform(tensors, offsets.begin(),
                           [&](const NamedTensor& named) { return offset_in(file, named.tensor); });
  }
  std::vector<std::size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return offsets[index].value_or(0); });

  Executor executor(run);
  Tiling tiling;
  for (const std::size_t index : order) {
    tiling.add(tensors[index].tensor);
    executor.expect(tensors[index].tensor.byte_size());
  }
  Survey result;
  std::vector<std::uint32_t> crcs(tensors.size());
  Lookahead lookahead(tiling.size(), [&](std::size_t job) {
    return announce_tile(tensors[order[tiling[job].tensor]].tensor, tiling[job]);
  });
  executor.run_in_turns(
      tiling.size(), [&](std::size_t job, Workspace& workspace, const Executor::InTurn& in_turn) {
        lookahead.reach(job);
        Tile tile = tiling[job];
        tile.tensor = order[tile.tensor];
        const NamedTensor& named = tensors[tile.tensor];
        const DType dtype = named.tensor.dtype();
        const std::span<const std::byte> bytes = read_tile(named, tile, workspace.first);
        const WeightsHasher::Leaves leaves = WeightsHasher::leaves_of(bytes);
        const std::uint32_t crc = crc_of(bytes);
        const NonFinite found =
            quantization.is_packed(named.tensor) ? NonFinite() : count_non_finite(dtype, bytes);
        in_turn([&] {
          hasher.add(tile, leaves);
          crcs[tile.tensor] = join_crcs(crcs[tile.tensor], crc, bytes.size());
          const bool is_listed = !result.non_finite.empty() && result.non_finite.back() == named.name;
          if (found.nans + found.infinities > 0 && !is_listed && !is_by_design(found, named))
            result.non_finite.push_back(named.name);
          if (const auto offset = offsets[tile.tensor]; offset && file_hasher)
            file_hasher->add(*offset + (static_cast<std::uint64_t>(tile.first) * element_size(dtype)), bytes);
        });
        executor.advance(bytes.size());
      });
  verify_checksums(executor, tensors);
  result.crcs = by_path(weights.root, tensors, crcs);
  result.weights_digest = hasher.finish().digest;
  if (file_hasher) result.sha256 = file_hasher->finish();
  return result;
}

}  // namespace ckpt
