#include <filesystem>
#include <fstream>

#include "fixtures.hpp"
#include "tensor/source.hpp"

namespace ckpt::test {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kElements = 2'000'000;
constexpr std::uint64_t kTensorBytes = kElements * sizeof(std::int32_t);
constexpr std::uint64_t kMetadataAllowance = 400'000;

std::shared_ptr<CountingSource> counted_file() {
  return std::make_shared<CountingSource>(saved_bytes(training_checkpoint(kElements)));
}

TEST_CASE("open and summarize read metadata only") {
  const auto file = counted_file();
  CHECK(summarize(open(file).root).totals.bytes == 2 * kTensorBytes);
  CHECK(file->bytes_read < kMetadataAllowance);
}

TEST_CASE("a rewrite reads each byte once, in small blocks, and still verifies it") {
  const auto file = counted_file();
  Checkpoint checkpoint = open(file);
  strip_prefix(checkpoint);
  saved_bytes(checkpoint);
  CHECK(file->bytes_read < (2 * kTensorBytes) + kMetadataAllowance);
  CHECK(file->largest_read <= 1 << 20);
  for (const NamedTensor& named : list_tensors(checkpoint.root))
    CHECK(view_of(named.tensor)->storage->unchecked().empty());
}

TEST_CASE("saving the weights reads no optimizer bytes") {
  const auto file = counted_file();
  Checkpoint checkpoint = open(file);
  select_weights(checkpoint);
  saved_bytes(checkpoint);
  CHECK(file->bytes_read < kTensorBytes + kMetadataAllowance);
}

TEST_CASE("diff can stop at the first difference") {
  const auto file = counted_file();
  Checkpoint other = training_checkpoint(kElements);
  other.tree.set(other.root.at("model"), "module.fc.weight",
                 other.tree.tensor(counting_tensor({kElements}, 5)));
  CHECK_FALSE(diff(open(file), other, {.stop_at_first = true, .run = {.threads = 1}}).same());
  CHECK(file->bytes_read < kTensorBytes / 2);
}

TEST_CASE("a tensor outlives its checkpoint") {
  const Tensor tensor = value_at(open(counted_file()).root, "model/module.fc.weight").tensor();
  CHECK(elements_of(tensor, kElements - 2, 2) == std::vector<std::int32_t>{kElements - 2, kElements - 1});
}

TEST_CASE("damage beside the part that is written is still found") {
  std::string bytes = saved_bytes(training_checkpoint(kElements));
  bytes[kTensorBytes / 2] ^= 1;
  Checkpoint checkpoint = open(memory_source("damaged.pt", bytes));
  const View whole = *value_at(checkpoint.root, "model/module.fc.weight").tensor().source().view();
  checkpoint.root = checkpoint.tree.tensor(strided_tensor(DType::int32, {4}, whole));
  CHECK_THROWS_WITH(saved_bytes(checkpoint), ContainsSubstring("damaged.pt") && ContainsSubstring("CRC"));
}

TEST_CASE("a sink's failure reaches the caller") {
  struct FullDisk final : MemorySink {
    void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
      if (offset > kTensorBytes) throw Error(ErrorKind::io, "disk", "no space left");
      MemorySink::write(offset, bytes);
    }
  } sink;
  CHECK_THROWS_WITH(save(training_checkpoint(kElements), sink), "disk: no space left");
}

TEST_CASE("cancelling keeps the old file and leaves no other") {
  const ScratchFolder folder;
  std::ofstream(folder.path / "best.pt") << "last epoch";
  std::atomic<bool> cancel = false;
  const RunOptions run{.progress = [&](std::uint64_t done, std::uint64_t /*total*/) { cancel = done > 0; },
                       .cancel = &cancel};

  CHECK_THROWS_AS(
      save(training_checkpoint(kElements), folder.path / "best.pt", {.overwrite = true, .run = run}), Error);

  const SourcePtr kept = file_at(folder.path / "best.pt");
  CHECK(kept->read(0, kept->size()) == "last epoch");
  CHECK(folder.names() == std::vector<std::string>{"best.pt"});
}

TEST_CASE("an input that shrinks after it was opened is an error") {
  const ScratchFolder folder;
  save(training_checkpoint(kElements), folder.path / "in.pt");
  const Checkpoint checkpoint = open(folder.path / "in.pt");
  fs::resize_file(folder.path / "in.pt", kTensorBytes);
  CHECK_THROWS_WITH(save(checkpoint, folder.path / "out.pt"), ContainsSubstring("in.pt"));
  CHECK(folder.names() == std::vector<std::string>{"in.pt"});
}

TEST_CASE("progress never goes back, and ends at the total") {
  std::uint64_t last = 0;
  std::uint64_t total = 0;
  bool ascending = true;
  const auto progress = [&](std::uint64_t done, std::uint64_t due) {
    ascending = ascending && done >= last;
    last = done;
    total = due;
  };
  saved_bytes(training_checkpoint(kElements), {.run = {.threads = 4, .progress = progress}});
  CHECK(ascending);
  CHECK(last == total);
  CHECK(total >= 2 * kTensorBytes);
}

}  // namespace
}  // namespace ckpt::test
