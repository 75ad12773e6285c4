#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckpt/value.hpp"

#include "architectures/families.hpp"

namespace ckpt {

constexpr const char* kConfigFile = "config.json";

/// False for a setting that is null, false or an empty container. Zero counts as set, as for a layer's index.
[[nodiscard]] bool is_set(Value setting);

/// The config.json of a model of transformers, timm or diffusers, or another such JSON file that Python
/// wrote.
class ModelConfig {
 public:
  /// Empty text stands for a model without a config.
  explicit ModelConfig(std::string text, std::string_view file_name = kConfigFile);

  [[nodiscard]] bool is_empty() const { return root_.is_none(); }
  [[nodiscard]] Names keys() const { return is_empty() ? Names() : keys_of(root_); }
  /// A setting of the model, or else of its text model. None if it has none.
  [[nodiscard]] Value get(std::string_view key) const;
  /// Nothing, unless the setting is a string or a positive integer.
  [[nodiscard]] std::string text_of(std::string_view key) const;
  [[nodiscard]] std::optional<std::int64_t> size_of(std::string_view key) const;
  [[nodiscard]] bool is_true(std::string_view key) const {
    return get(key).is(Kind::boolean) && get(key).as_bool();
  }
  /// Changes a setting wherever it is, or else adds it.
  void set(std::string_view key, Value value);
  void erase(std::string_view key);
  /// Makes the values for set().
  [[nodiscard]] Tree& tree() { return tree_; }
  [[nodiscard]] std::string text() const;

  /// Null for a family without a table, and for a model that brings its own code.
  [[nodiscard]] const ModelFamily* family() const;
  /// The model's class, such as "LlamaForCausalLM".
  [[nodiscard]] std::string architecture() const;
  [[nodiscard]] Heads heads() const;
  [[nodiscard]] bool is_of_diffusers() const { return !get("_class_name").is_none(); }
  [[nodiscard]] bool is_of_timm() const {
    return !get("architecture").is_none() && !get("pretrained_cfg").is_none();
  }

  [[nodiscard]] bool is_quantized() const { return !quantization().is_none(); }
  /// The dtype that the model computes in.
  [[nodiscard]] std::optional<DType> dtype() const;
  /// The sizes of the blocks that share a scale. Groups of layers may differ in that.
  [[nodiscard]] std::vector<BlockSize> block_sizes() const;
  /// The name of the scheme if it is more than codes times scales, and otherwise nothing.
  [[nodiscard]] std::string unsupported_scheme() const;

  void set_dtype(DType dtype);
  /// Makes it describe the same model with plain weights.
  void drop_quantization();

 private:
  /// A multimodal model keeps some settings in the config of its text model.
  [[nodiscard]] std::vector<Value> sections() const;
  [[nodiscard]] Value quantization() const;

  Tree tree_;
  Value root_;
};

}  // namespace ckpt
