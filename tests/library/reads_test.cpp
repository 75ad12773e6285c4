// How often and in how many steps the library reads, which decides its speed on a remote store.
#include <cstdlib>
#include <random>

#include <catch2/generators/catch_generators.hpp>

#include "codecs/json.hpp"
#include "counting_store.hpp"
#include "fixtures.hpp"
#include "io/file_set.hpp"
#include "memory_store.hpp"
#include "tensor/source.hpp"

namespace ckpt::test {
namespace {

constexpr int kMostRounds = 10;

/// Also counts an input that is refused, since refusing takes reads too.
int rounds_to_open(const Location& input, OpenOptions options) {
  const auto counting = std::make_shared<CountingStore>(input.store());
  options.run.threads = 1;
  std::ignore = kind_thrown_by([&] { std::ignore = open({counting, input.name()}, options); });
  return counting->rounds();
}

TEST_CASE("the counting store charges each read that was not announced") {
  const auto memory = std::make_shared<MemoryStore>();
  memory->put("file", std::string(100, 'x'));
  const CountingStore store(memory);
  const SourcePtr file = store.file("file");
  for (const std::uint64_t offset : {0U, 10U, 20U}) file->will_read(offset, 5);
  for (const std::uint64_t offset : {0U, 10U, 20U, 30U, 40U}) std::ignore = file->read(offset, 5);
  CHECK(store.rounds() == 4);
}

TEST_CASE("a run of 300 parameters opens in a few rounds of reads, in any layout", "[slow]") {
  const auto memory = std::make_shared<MemoryStore>();
  const Location output(memory, "run");
  Checkpoint run = adam_checkpoint(300, 12'000);
  const std::string layout = GENERATE("torch", "hub", "dcp", "deepspeed", "zero");
  INFO(layout);
  if (layout == "torch" || layout == "hub") {
    save(run, output,
         {.format = layout == "hub" ? OutputFormat::hub : OutputFormat::torch, .max_shard_size = 500'000});
  } else {
    reshard(run, output,
            {.layout = layout == "dcp"    ? ShardLayout::dcp
                       : layout == "zero" ? ShardLayout::zero
                                          : ShardLayout::deepspeed,
             .world_size = 16});
  }
  CHECK(choose_weights(open(output).root).value.dict().size() == 300);
  CHECK(rounds_to_open(output, {}) <= kMostRounds);
}

/// Each case of a corpus is a folder with a case.json, which names the input and its options.
TEST_CASE("every case of the corpus in $CKPT_CORPUS opens in a few rounds of reads", "[.corpus]") {
  const char* corpus = std::getenv("CKPT_CORPUS");  // NOLINT(concurrency-mt-unsafe): nothing sets a variable
  REQUIRE(corpus != nullptr);
  int cases = 0;
  int most = 0;
  for (const auto& [name, file] : file_set_at(corpus).files) {
    if (base_name(name) != "case.json") continue;
    Tree tree;
    const Value facts = parse_json(file->read(0, file->size()), tree);
    const Location folder = parent_of(file->name());
    OpenOptions options{.allow_partial = true, .allow_mixed = true};
    for (std::size_t index = 0; !facts.get("args").is_none() && index < facts.at("args").items().size();
         ++index) {
      const Value words = facts.at("args");
      if (words.at(index).is_string("--tag")) options.tag = words.at(index + 1).text();
      if (words.at(index).is_string("--params"))
        options.parameters = read_parameter_groups(folder / words.at(index + 1).text());
    }
    const int rounds = rounds_to_open(folder / facts.at("input").text(), options);
    INFO(name);
    CHECK(rounds <= kMostRounds);
    most = std::max(most, rounds);
    ++cases;
  }
  REQUIRE(cases > 0);
  WARN(cases << " cases took at most " << most << " rounds");
}

TEST_CASE("publish reads the weights twice for each file that it writes") {
  const auto memory = std::make_shared<MemoryStore>();
  Checkpoint weights = adam_checkpoint(5, 300'000);
  select_weights(weights);
  const std::string input =
      saved_bytes(weights, {.format = GENERATE(OutputFormat::torch, OutputFormat::safetensors)});
  memory->put("in", input);
  const auto counting = std::make_shared<CountingStore>(memory);
  const OutputFormat format = GENERATE(OutputFormat::torch, OutputFormat::safetensors);
  const Published published =
      publish(open({counting, "in"}), {counting, "out"}, {.name = "net", .formats = {format}});
  CHECK(counting->bytes_read() < (2 * input.size()) + 10'000);
  CHECK(published.weights_digest == digest_weights(weights).at(0).digest);
  CHECK(published.files.at(0).sha256 == sha256_of_file({memory, "out/" + published.files.at(0).name}));
}

TEST_CASE("a transposed tensor of any shape is read at most twice", "[slow]") {
  // The order of the dimensions in the storage is the reverse of the tensor's, or else is rotated.
  const Shape shape =
      GENERATE(Shape{3, 1'000'003}, Shape{1'000'003, 3}, Shape{257, 20'011}, Shape{20'011, 257},
               Shape{3000, 3000}, Shape{90, 70}, Shape{150, 7, 2999}, Shape{31, 64, 33, 65});
  const bool is_rotated = shape.size() > 2 && GENERATE(false, true);
  INFO(shape_text(shape) << is_rotated);
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_rotated) std::ranges::rotate(order, order.begin() + 1);
  Shape strides(shape.size());
  for (std::int64_t stride = 1; const std::size_t dim : order)
    strides[dim] = std::exchange(stride, stride * shape[dim]);

  Checkpoint checkpoint;
  checkpoint.root = checkpoint.tree.dict();
  // The padding makes even a small tensor straddle two blocks of the output.
  checkpoint.tree.set(checkpoint.root, "padding.weight", checkpoint.tree.tensor(counting_tensor({128'000})));
  const View stored = *view_of(counting_tensor({element_count(shape)}));
  checkpoint.tree.set(
      checkpoint.root, "fc.weight",
      checkpoint.tree.tensor(strided_tensor(DType::int32, shape, {stored.storage, 0, strides})));
  const auto input = std::make_shared<CountingSource>(saved_bytes(checkpoint));
  const std::string output = saved_bytes(open(SourcePtr(input)), {.format = OutputFormat::safetensors});
  CHECK(input->bytes_read <= 2 * input->size() - (128'000 * sizeof(std::int32_t)));

  const Tensor written = open(memory_source("out", output)).root.at("fc.weight").tensor();
  std::mt19937_64 random(1);  // NOLINT(*-random-generator-seed, cert-msc*): the test is seeded on purpose
  for (int sample = 0; sample < 2000; ++sample) {
    const auto position = static_cast<std::int64_t>(random() % static_cast<std::uint64_t>(written.numel()));
    std::int64_t expected = 0;
    for (std::int64_t rest = position, dim = std::ssize(shape); dim-- > 0;) {
      const auto at = static_cast<std::size_t>(dim);
      expected += rest % shape[at] * strides[at];
      rest /= shape[at];
    }
    REQUIRE(elements_of(written, position, 1).front() == expected);
  }
}

}  // namespace
}  // namespace ckpt::test
