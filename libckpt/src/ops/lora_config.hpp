#pragma once

#include <string>
#include <vector>

#include "architectures/model_config.hpp"
#include "base/regex.hpp"

namespace ckpt {

constexpr const char* kAdapterConfigFile = "adapter_config.json";

/// The adapter_config.json of a LoRA that can be merged.
class LoraConfig {
 public:
  /// Throws ErrorKind::unsupported, with its name, for a type or an option that changes what merging means.
  explicit LoraConfig(std::string text);

  [[nodiscard]] const ModelConfig& settings() const { return settings_; }
  [[nodiscard]] bool has(std::string_view flag) const;
  /// The strings of a setting that is one of them or a list.
  [[nodiscard]] Names names_in(std::string_view key) const;

  [[nodiscard]] std::int64_t rank_of(const std::string& module) const;
  /// The factor of B·A.
  [[nodiscard]] double scale_of(const std::string& module) const;

 private:
  /// In the file's order, since the first that matches wins.
  using Patterns = std::vector<std::pair<Regex, Value>>;

  [[nodiscard]] Patterns patterns_in(std::string_view key) const;
  [[nodiscard]] Value setting_for(const std::string& module, const Patterns& patterns,
                                  std::string_view key) const;

  ModelConfig settings_;
  Patterns ranks_;
  Patterns alphas_;
};

}  // namespace ckpt
