#include <catch2/generators/catch_generators.hpp>

#include "fixtures.hpp"

namespace ckpt::test {
namespace {

constexpr std::int64_t kTensors = 24;
constexpr std::int64_t kPackedElements = 600'000;

/// Noise, so that packing does not make it small.
Checkpoint large_checkpoint() {
  Checkpoint checkpoint;
  checkpoint.root = checkpoint.tree.dict();
  std::minstd_rand random;  // NOLINT(*-random-generator-seed, cert-*): the same on every run
  std::vector<std::int32_t> elements(kPackedElements);
  for (std::int64_t index = 0; index < kTensors; ++index) {
    for (std::int32_t& element : elements) element = static_cast<std::int32_t>(random());
    checkpoint.tree.set(checkpoint.root, "layer" + std::to_string(index),
                        checkpoint.tree.tensor(tensor_of(elements, {kPackedElements})));
  }
  return checkpoint;
}

TEST_CASE("a packed file is read in place: under 1% for its summary, and a tensor for its own blocks") {
  const ScratchFolder scratch;
  const Checkpoint original = large_checkpoint();
  save(original, scratch.path / "in", {.format = GENERATE(OutputFormat::torch, OutputFormat::safetensors)});
  const Packed packed = pack(scratch.path / "in", scratch.path / "in.ckz");
  const auto file =
      std::make_shared<CountingSource>(file_at(scratch.path / "in.ckz")->read(0, packed.packed_size));

  const Checkpoint checkpoint = open(file);
  CHECK(summarize(checkpoint.root).totals.tensors == kTensors);
  CHECK(file->bytes_read < packed.packed_size / 100);

  file->bytes_read = 0;
  CHECK((checkpoint.root.at("layer7").tensor().read_all() == original.root.at("layer7").tensor().read_all()));
  CHECK(file->bytes_read < (packed.packed_size / kTensors) + 4096);
}

}  // namespace
}  // namespace ckpt::test
