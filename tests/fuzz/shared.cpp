#include "ckpt/ckpt.hpp"

#include "../library/memory_sink.hpp"
#include "codecs/zip_writer.hpp"
#include "targets.hpp"

namespace ckpt::fuzz {

void attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

bool is_small(const Checkpoint& checkpoint) {
  std::uint64_t bytes = 0;
  for (const NamedTensor& named : list_tensors(checkpoint.root))
    bytes += std::min(named.tensor.byte_size(), kMostBytesToRead);
  return bytes < kMostBytesToRead;
}

void use(Checkpoint checkpoint) {
  attempt([&] { std::ignore = summarize(checkpoint.root); });
  if (!is_small(checkpoint)) return;
  attempt([&] { std::ignore = check(checkpoint, {.run = kOneThread}); });
  attempt([&] { std::ignore = diff(checkpoint, checkpoint, {.run = kOneThread}); });
  attempt([&] { arrange_optimizers(checkpoint, {.keys = OptimizerKeys::name}); });
  attempt([&] { strip_prefix(checkpoint); });
  for (const OutputFormat format : {OutputFormat::torch, OutputFormat::safetensors}) {
    test::MemorySink sink;
    attempt([&] { save(checkpoint, sink, {.format = format, .run = kOneThread}); });
  }
  attempt([&] { make_safe(checkpoint); });
}

std::string zip_of(Records records) {
  std::vector<ZipRecord> stored;
  for (auto& [name, bytes] : records) stored.push_back({"a/" + name, std::move(bytes)});
  test::MemorySink sink;
  Executor executor(kOneThread);
  plan_zip(std::move(stored)).write(sink, executor);
  return std::move(sink.content);
}

}  // namespace ckpt::fuzz
