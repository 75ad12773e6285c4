// A validated ClassyVision task config. docs/training-config.md lists the keys.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "config/exported_model.hpp"
#include "config/schedule.hpp"

namespace trainer {

struct MlpConfig {
  std::int64_t input_dim = 0;
  std::int64_t output_dim = 0;
  std::vector<std::int64_t> hidden_dims;
  double dropout = 0;
  bool use_batchnorm = false;
  std::int64_t unused_dim = 0;
};

struct ConvNetConfig {
  std::int64_t in_channels = 0;
  std::vector<std::int64_t> channels;
  std::int64_t num_classes = 0;
};

struct TransformerConfig {
  std::int64_t vocab_size = 0;
  std::int64_t max_length = 0;
  std::int64_t dim = 0;
  std::int64_t num_heads = 0;
  std::int64_t num_layers = 0;
};

struct ModelConfig {
  std::variant<MlpConfig, ConvNetConfig, TransformerConfig> architecture;
  /// If set, it takes the place of `architecture`.
  ExportedModelPtr exported;
  std::vector<std::string> frozen;  ///< Globs over parameter names.
};

struct SyntheticImages {
  std::int64_t crop_size = 0;
  double class_ratio = 0;
  std::int64_t seed = 0;
};

struct SyntheticTokens {
  std::int64_t vocab_size = 0;
  std::int64_t length = 0;
  std::int64_t seed = 0;
};

struct StoredTensors {
  std::string path;
  /// The paths of the two tensors. If they are empty, the tensors are recognised by their names or their
  /// order.
  std::string input;
  std::string target;
};

/// Samples that are made from the example inputs of an exported model.
struct ExampleInputs {};

struct Normalization {
  std::vector<double> mean;
  std::vector<double> deviation;
};

struct DatasetConfig {
  std::variant<SyntheticImages, SyntheticTokens, StoredTensors, ExampleInputs> source;
  std::optional<std::int64_t> num_samples;
  std::int64_t batchsize_per_replica = 0;
  bool use_shuffle = false;
  std::int64_t phases_per_epoch = 1;
  bool to_tensor = false;  ///< Scales uint8 inputs to floats from 0 to 1.
  std::vector<Normalization> normalizations;
};

struct LarcConfig {
  double trust_coefficient = 0;
  bool clip = true;
  double eps = 0;
};

/// The schedules of `lr` and `weight_decay`, and of `momentum`, `eps` and `alpha` if the optimizer has them.
using OptionSchedules = std::map<std::string, Schedule>;

struct GroupConfig {
  std::vector<std::string> params;  ///< Globs over parameter names.
  OptionSchedules options;
};

struct OptimizerConfig {
  std::string name;
  OptionSchedules options;
  std::array<double, 2> betas{};
  bool nesterov = false;
  bool amsgrad = false;
  bool centered = false;
  std::optional<LarcConfig> larc;
  std::vector<GroupConfig> groups;
  bool is_zero = false;  ///< Wrapped in ClassyVision's `zero`.
};

struct MixupConfig {
  /// Which samples share one draw of the mixing: all of a batch, the two that are mixed with each other, or
  /// none.
  enum class Mode : std::uint8_t { batch, pair, elem };

  double alpha = 0;
  std::optional<std::int64_t> num_classes;
  double mix_prob = 1;
  double label_smoothing = 0;
  Mode mode = Mode::batch;
  double cutmix_alpha = 0;
  /// If set, the range of the box's sides, as fractions of the image's.
  std::optional<std::array<double, 2>> cutmix_minmax;
  double switch_prob = 0;
  bool correct_lam = true;
};

struct MeterConfig {
  std::string name;
  std::vector<std::int64_t> topk;
  /// Leaves out a k above the number of classes, which is otherwise an error.
  bool is_optional = false;
};

enum class BufferBroadcast : std::uint8_t { disabled, before_eval, forward_pass };

struct DistributedConfig {
  BufferBroadcast broadcast_buffers = BufferBroadcast::before_eval;
  bool sync_batch_norm = false;
  std::int64_t sync_group_size = 0;  ///< 0 stands for all ranks.
  bool find_unused_parameters = false;
  double bucket_cap_mb = 0;
  bool fp16_grad_compress = false;
};

struct EmaConfig {
  double decay = 0;
  bool consider_bn_buffers = true;
};

struct SavingConfig {
  std::string folder;
  std::int64_t period = 1;
  bool after_train = true;
  bool after_test = false;
};

struct Config {
  std::int64_t seed = 0;
  std::int64_t num_epochs = 0;
  bool test_only = false;
  std::int64_t test_phase_period = 1;
  ModelConfig model;
  double label_smoothing = 0;
  std::optional<DatasetConfig> train;  ///< Absent only under `test_only`, as is the optimizer.
  std::optional<DatasetConfig> test;
  std::optional<OptimizerConfig> optimizer;
  bool bn_weight_decay = false;
  std::optional<std::int64_t> simulated_global_batchsize;
  std::optional<double> clip_grad_norm;
  std::optional<MixupConfig> mixup;
  bool autocast = false;
  DistributedConfig distributed;
  std::vector<MeterConfig> meters;
  std::optional<std::int64_t> log_freq;
  std::optional<EmaConfig> ema;
  std::optional<std::int64_t> precise_bn_samples;
  SavingConfig saving;
  /// True if the user gave no config, and this one was made up for an exported model.
  bool is_improvised = false;

  [[nodiscard]] std::int64_t train_phases() const {
    return num_epochs * (train ? train->phases_per_epoch : 1);
  }

  /// Leaves one test phase and no training.
  void reduce_to_evaluation() {
    if (!test) test = train;
    test_only = true;
    num_epochs = 1;
    train.reset();
    optimizer.reset();
  }
};

/// The config that `ckpt train` uses when none is given.
[[nodiscard]] std::string_view default_config_text();

/// Throws for a key that is unknown, unsupported, missing or out of range, and names it.
[[nodiscard]] Config parse_config(std::string_view text, const ExportedModelPtr& exported = nullptr);

/// Like parse_config(), but reads a file. An empty path gives the default config, or one that suits the
/// exported model. Paths in a config are relative to the current folder.
[[nodiscard]] Config read_config(const std::string& path, const ExportedModelPtr& exported = nullptr);

}  // namespace trainer
