// Sources and sinks that count, fail or stay in memory, and small checkpoints.
#pragma once

#include <atomic>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "ckpt/ckpt.hpp"

#include "memory_sink.hpp"

namespace ckpt::test {

using Catch::Matchers::ContainsSubstring;

class CountingSource final : public ByteSource {
 public:
  explicit CountingSource(std::string content) : inner_(memory_source("counted", std::move(content))) {}

  [[nodiscard]] std::string name() const override { return inner_->name(); }
  [[nodiscard]] std::uint64_t size() const override { return inner_->size(); }

  mutable std::atomic<std::uint64_t> bytes_read = 0;
  mutable std::atomic<std::uint64_t> largest_read = 0;

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    bytes_read += out.size();
    for (std::uint64_t known = largest_read;
         known < out.size() && !largest_read.compare_exchange_weak(known, out.size());) {
    }
    inner_->read(offset, out);
  }

  SourcePtr inner_;
};

inline Tensor tensor_of(const std::vector<std::int32_t>& elements, Shape shape) {
  std::string bytes(elements.size() * sizeof(std::int32_t), '\0');
  if (!bytes.empty()) std::memcpy(bytes.data(), elements.data(), bytes.size());
  return Tensor::from_bytes(DType::int32, std::move(shape), std::move(bytes));
}

/// Each element is its own row-major position, plus `first`.
inline Tensor counting_tensor(const Shape& shape, std::int32_t first = 0) {
  std::vector<std::int32_t> elements(static_cast<std::size_t>(element_count(shape)));
  std::iota(elements.begin(), elements.end(), first);
  return tensor_of(elements, shape);
}

inline std::vector<std::int32_t> elements_of(const Tensor& tensor, std::int64_t first, std::int64_t count) {
  std::vector<std::int32_t> elements(static_cast<std::size_t>(count));
  tensor.read(first, std::as_writable_bytes(std::span(elements)));
  return elements;
}

/// `{model: {module.fc.weight}, optimizer: {state, param_groups}}`, with two tensors of `elements`.
inline Checkpoint training_checkpoint(std::int64_t elements) {
  Checkpoint checkpoint;
  Tree& tree = checkpoint.tree;
  const auto dict = [&](std::string_view key, Value value) {
    const Value made = tree.dict();
    tree.set(made, key, value);
    return made;
  };
  const Value optimizer =
      dict("state", dict("module.fc.weight", dict("exp_avg", tree.tensor(counting_tensor({elements}, 1)))));
  tree.set(optimizer, "param_groups",
           tree.list({dict("params", tree.list({tree.string("module.fc.weight")}))}));
  checkpoint.root = dict("model", dict("module.fc.weight", tree.tensor(counting_tensor({elements}))));
  tree.set(checkpoint.root, "optimizer", optimizer);
  return checkpoint;
}

/// A model of that many vectors of float32, each filled with `value`, and its Adam state.
inline Checkpoint adam_checkpoint(std::int64_t parameters, std::int64_t elements, float value = 1) {
  Checkpoint checkpoint;
  Tree& tree = checkpoint.tree;
  const auto filled = [&](const Shape& shape) {
    const std::vector<float> numbers(static_cast<std::size_t>(element_count(shape)), value);
    return tree.tensor(
        Tensor::from_bytes(DType::float32, shape,
                           {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float)}));
  };
  const Value model = tree.ordered_dict();
  const Value states = tree.dict();
  const Value group = tree.dict();
  tree.set(group, "lr", Value::real(0.1));
  tree.set(group, "params", tree.list());
  for (std::int64_t index = 0; index < parameters; ++index) {
    tree.set(model, "layer" + std::to_string(index) + ".weight", filled({elements}));
    const Value state = tree.dict();
    tree.set(state, "step", filled({}));
    for (const char* moment : {"exp_avg", "exp_avg_sq"}) tree.set(state, moment, filled({elements}));
    states.dict().set(Value::integer(index), state);
    group.at("params").items().push_back(Value::integer(index));
  }
  checkpoint.root = tree.dict();
  tree.set(checkpoint.root, "model", model);
  tree.set(checkpoint.root, "optimizer", tree.dict());
  tree.set(checkpoint.root.at("optimizer"), "state", states);
  tree.set(checkpoint.root.at("optimizer"), "param_groups", tree.list({group}));
  return checkpoint;
}

template <typename Work>
std::optional<ErrorKind> kind_thrown_by(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error.kind();
  }
}

inline std::string saved_bytes(const Checkpoint& checkpoint, const SaveOptions& options = {}) {
  MemorySink sink;
  save(checkpoint, sink, options);
  return std::move(sink.content);
}

struct ScratchFolder {
  ScratchFolder() { std::filesystem::create_directory(path); }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  [[nodiscard]] std::vector<std::string> names() const { return folder_at(path)->list().files; }

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("ckpt-test-" + std::to_string(std::random_device()()));
};

}  // namespace ckpt::test
