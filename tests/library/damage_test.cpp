
#include "base/fail.hpp"
#include "fixtures.hpp"
#include "formats/file.hpp"

namespace ckpt::test {
namespace {

std::string rewritten(const SourcePtr& file) {
  return saved_bytes(open(file), {.run = {.threads = 1}});
}

/// Returns how many of the flips were refused. Every other one must give the bytes that the sound file gives.
int count_refused_flips(const std::string& sound, int flips) {
  const std::string due = rewritten(memory_source("sound", sound));
  std::minstd_rand random(static_cast<unsigned>(flips));
  int refused = 0;
  for (int flip = 0; flip < flips; ++flip) {
    std::string damaged = sound;
    const std::size_t bit = random() % (8 * sound.size());
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    try {
      if (rewritten(memory_source("damaged", damaged)) != due) FAIL("bit " << bit << " changed the result");
    } catch (const Error&) {
      ++refused;
    }
  }
  return refused;
}

TEST_CASE("each of 10,000 flipped bits in a zip, and in a packed file, gives a refusal or the right result",
          "[slow]") {
  constexpr int kFlips = 10'000;
  CHECK(count_refused_flips(saved_bytes(training_checkpoint(300)), kFlips) > kFlips / 2);

  // Safetensors has no checksum of its own, so the packed file's have to do it all.
  const ScratchFolder scratch;
  save(training_checkpoint(3000), scratch.path / "in.safetensors");
  const Packed packed = pack(scratch.path / "in.safetensors", scratch.path / "in.ckz");
  CHECK(count_refused_flips(file_at(scratch.path / "in.ckz")->read(0, packed.packed_size), kFlips) >
        kFlips / 2);
}

TEST_CASE(
    "with any one byte of a zip destroyed, what is rescued is right, and only a storage's own bytes lose "
    "it") {
  const Checkpoint original = training_checkpoint(16);
  const std::vector<NamedTensor> due = list_tensors(original.root);
  const std::string sound = saved_bytes(original);
  const std::size_t end_of_pickle = sound.find("PK\3\4", 1);
  for (std::size_t at = end_of_pickle; at < sound.size(); ++at) {
    std::string damaged = sound;
    damaged[at] = static_cast<char>(~damaged[at]);
    CAPTURE(at);
    const std::vector<NamedTensor> rescued =
        list_tensors(read_file(memory_source("damaged", damaged), Reading::salvage).root);
    REQUIRE(rescued.size() == due.size());
    for (std::size_t index = 0; index < due.size(); ++index) {
      const std::string bytes = due[index].tensor.read_all();
      std::string got;
      const bool is_lost = !damage_in([&] { got = rescued[index].tensor.read_all(); }).empty();
      REQUIRE(is_lost == (damaged.find(bytes) == std::string::npos));
      REQUIRE((is_lost || got == bytes));
    }
  }
}

}  // namespace
}  // namespace ckpt::test
