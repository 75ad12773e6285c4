#include "ops/lora_config.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"

namespace ckpt {
namespace {

/// Those that merging follows, and those that only chose the layers or shaped the training.
constexpr auto kKnownLoraKeys = std::to_array<std::string_view>({"peft_type",
                                                                 "peft_version",
                                                                 "r",
                                                                 "lora_alpha",
                                                                 "rank_pattern",
                                                                 "alpha_pattern",
                                                                 "use_rslora",
                                                                 "use_dora",
                                                                 "lora_bias",
                                                                 "bias",
                                                                 "fan_in_fan_out",
                                                                 "modules_to_save",
                                                                 "ensure_weight_tying",
                                                                 "task_type",
                                                                 "auto_mapping",
                                                                 "init_lora_weights",
                                                                 "target_modules",
                                                                 "target_parameters",
                                                                 "exclude_modules",
                                                                 "layers_to_transform",
                                                                 "layers_pattern",
                                                                 "base_model_name_or_path",
                                                                 "revision",
                                                                 "inference_mode",
                                                                 "lora_dropout",
                                                                 "megatron_core",
                                                                 "qalora_group_size",
                                                                 "runtime_config",
                                                                 "loftq_config",
                                                                 "eva_config",
                                                                 "corda_config",
                                                                 "astra_config",
                                                                 "lora_ga_config",
                                                                 "unsloth_fixed"});

/// The others change the base model when the adapter is loaded.
constexpr auto kPlainInitialisations =
    std::to_array<std::string_view>({"gaussian", "orthogonal", "eva", "mica", "nora"});

}  // namespace

LoraConfig::LoraConfig(std::string text) : settings_(std::move(text), kAdapterConfigFile) {
  if (const std::string type = settings_.text_of("peft_type"); type != "LORA")
    unsupported("the adapter's peft_type is {}, and only LORA can be merged",
                type.empty() ? "missing" : type);
  for (const std::string& key : settings_.keys()) {
    if (is_set(settings_.get(key)) && std::ranges::count(kKnownLoraKeys, key) == 0)
      unsupported("the adapter has the option {} set to {}, with which it cannot be merged", key,
                  repr(settings_.get(key)));
  }
  if (const std::string method = settings_.text_of("init_lora_weights");
      !method.empty() && std::ranges::count(kPlainInitialisations, method) == 0)
    unsupported(
        "the adapter has init_lora_weights set to {}, so it belongs to a changed base model and not to the "
        "plain one; convert it to a plain LoRA with PEFT first",
        method);
  ranks_ = patterns_in("rank_pattern");
  alphas_ = patterns_in("alpha_pattern");
}

bool LoraConfig::has(std::string_view flag) const {
  return is_set(settings_.get(flag));
}

Names LoraConfig::names_in(std::string_view key) const {
  const Value setting = settings_.get(key);
  if (setting.is_none()) return {};
  Names names;
  std::ranges::transform(setting.is_sequence() ? setting.items() : std::vector{setting},
                         std::back_inserter(names), &Value::text);
  return names;
}

LoraConfig::Patterns LoraConfig::patterns_in(std::string_view key) const {
  Patterns patterns;
  if (settings_.get(key).is_none()) return patterns;
  for (const auto& [pattern, value] : settings_.get(key).dict()) {
    if (pattern.text().size() > kLongestTensorName)
      unsupported("a key of the adapter's {} is longer than {} characters", key, kLongestTensorName);
    try {
      patterns.emplace_back(Regex(fmt::format(R"((.*\.)?({}))", pattern.text())), value);
    } catch (const std::regex_error&) {
      unsupported(
          "the adapter's {} has the key \"{}\", which is not a regular expression that can be read here", key,
          pattern.text());
    }
  }
  return patterns;
}

Value LoraConfig::setting_for(const std::string& module, const Patterns& patterns,
                              std::string_view key) const {
  const auto found =
      std::ranges::find_if(patterns, [&](const auto& pattern) { return pattern.first.matches(module); });
  const Value value = found != patterns.end() ? found->second : settings_.get(key);
  if (!value.is(Kind::integer) && !value.is(Kind::real))
    corrupt("{} has no number for {}", kAdapterConfigFile, key);
  return value;
}

std::int64_t LoraConfig::rank_of(const std::string& module) const {
  return setting_for(module, ranks_, "r").as_integer();
}

double LoraConfig::scale_of(const std::string& module) const {
  const auto rank = static_cast<double>(rank_of(module));
  return setting_for(module, alphas_, "lora_alpha").as_real() / (has("use_rslora") ? std::sqrt(rank) : rank);
}

}  // namespace ckpt
