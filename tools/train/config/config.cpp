#include "config/config.hpp"

#include <algorithm>

#include "ckpt/io.hpp"

#include "base/fail.hpp"
#include "config/components.hpp"

namespace trainer {
namespace {

// No batch norm, so that every strategy gives the same run at one global batch.
constexpr std::string_view kDefaultConfig = R"({
  "name": "classification_task",
  "seed": 0,
  "num_epochs": 4,
  "model": {"name": "mlp", "input_dim": 192, "output_dim": 2, "hidden_dims": [32, 32, 32]},
  "loss": {"name": "CrossEntropyLoss"},
  "dataset": {
    "train": {"name": "synthetic_image", "crop_size": 8, "class_ratio": 0.5, "seed": 0, "num_samples": 192,
              "batchsize_per_replica": 8, "use_shuffle": true},
    "test": {"name": "synthetic_image", "crop_size": 8, "class_ratio": 0.5, "seed": 1000, "num_samples": 48,
             "batchsize_per_replica": 8}
  },
  "optimizer": {
    "name": "sgd", "momentum": 0.9, "weight_decay": 0.0001,
    "param_schedulers": {"lr": {"name": "cosine", "start_value": 0.05, "end_value": 0.005}}
  },
  "meters": {"accuracy": {"topk": [1]}}
}
)";

constexpr double kBucketMegabytes = 25;

double read_label_smoothing(Section loss) {
  const bool smooths =
      loss.choice("name", {"CrossEntropyLoss", "label_smoothing_cross_entropy"}) != "CrossEntropyLoss";
  const double smoothing = smooths ? loss.number("smoothing_param", kNotNegative) : 0;
  loss.finish();
  return smoothing;
}

MixupConfig read_mixup(Section section) {
  const std::string mode = section.choice("mode", {"batch", "pair", "elem"}, "batch");
  MixupConfig config{.alpha = section.number("alpha", kNotNegative),
                     .mix_prob = section.number("mix_prob", kShare, 1),
                     .label_smoothing = section.number("label_smoothing", kBelowOne, 0),
                     .mode = mode == "batch"  ? MixupConfig::Mode::batch
                             : mode == "pair" ? MixupConfig::Mode::pair
                                              : MixupConfig::Mode::elem,
                     .cutmix_alpha = section.number("cutmix_alpha", kNotNegative, 0),
                     .switch_prob = section.number("switch_prob", kShare, 0.5),
                     .correct_lam = section.flag("correct_lam", true)};
  if (section.has("num_classes")) config.num_classes = section.integer("num_classes", 1);
  if (section.has("cutmix_minmax")) {
    const std::vector<double> range = section.numbers("cutmix_minmax", kShare);
    if (range.size() != 2 || range[0] >= range[1])
      section.fail("cutmix_minmax", "must be two numbers, the smaller one first");
    config.cutmix_minmax = {range[0], range[1]};
    config.cutmix_alpha = 1;
  }
  if (config.alpha == 0 && config.cutmix_alpha == 0)
    section.fail("alpha", "is 0, and so is \"cutmix_alpha\"; one of them must be above 0");
  section.finish();
  return config;
}

void read_autocast(Section section) {
  if (section.choice("amp_type", {"apex", "pytorch"}, "apex") != "pytorch" || !section.has("dtype")) {
    section.fail(
        "amp_type",
        R"(needs CUDA; for autocast on the CPU, write {"amp_type": "pytorch", "dtype": "bfloat16"})");
  }
  section.choice("dtype", {"bfloat16"});
  section.finish();
}

DistributedConfig read_distributed(Section& task) {
  Section own = task.section_or_empty("distributed");
  // Older configs have these keys at the top level.
  const auto holder = [&](const std::string& key) -> Section& {
    if (own.has(key) && task.has(key))
      task.fail(key, "is also set in \"distributed\"; remove one of the two");
    return task.has(key) ? task : own;
  };
  const std::string broadcast =
      holder("broadcast_buffers")
          .choice("broadcast_buffers", {"disabled", "before_eval", "forward_pass"}, "before_eval");
  const DistributedConfig config{
      .broadcast_buffers = broadcast == "disabled"      ? BufferBroadcast::disabled
                           : broadcast == "before_eval" ? BufferBroadcast::before_eval
                                                        : BufferBroadcast::forward_pass,
      .sync_batch_norm =
          holder("batch_norm_sync_mode")
              .choice("batch_norm_sync_mode", {"disabled", "pytorch", "apex"}, "disabled") != "disabled",
      .sync_group_size = holder("batch_norm_sync_group_size").integer("batch_norm_sync_group_size", 0, 0),
      .find_unused_parameters = holder("find_unused_parameters").flag("find_unused_parameters", false),
      .bucket_cap_mb =
          own.number("bucket_cap_mb", {.low = 0, .high = 1e6, .excludes_low = true}, kBucketMegabytes),
      .fp16_grad_compress = own.flag("fp16_grad_compress", false)};
  if (config.sync_group_size > 0 && !config.sync_batch_norm)
    holder("batch_norm_sync_group_size")
        .fail("batch_norm_sync_group_size", "has no effect without \"batch_norm_sync_mode\"");
  own.finish();
  return config;
}

std::vector<MeterConfig> read_meters(Section section) {
  std::vector<MeterConfig> meters;
  for (const std::string name : {"accuracy", "precision_at_k", "recall_at_k"}) {
    if (!section.has(name)) continue;
    Section meter = section.section(name);
    meters.push_back({name, meter.integers("topk", 1)});
    if (meters.back().topk.empty()) meter.fail("topk", "is empty");
    meter.finish();
  }
  section.finish();
  return meters;
}

void read_hooks(Section& task, Config& config) {
  std::set<std::string> seen;
  for (Section& hook : task.sections("hooks")) {
    const std::string name =
        hook.choice("name", {"loss_lr_meter_logging", "checkpoint", "ema_model_weights", "precise_bn"});
    if (!seen.insert(name).second)
      hook.fail("name", fmt::format("is \"{}\" for the second time; list each hook only once", name));
    if (name == "ema_model_weights") {
      config.ema = {hook.number("decay", kShare), hook.flag("consider_bn_buffers", true)};
    } else if (name == "precise_bn") {
      config.precise_bn_samples = hook.integer("num_samples", 1);
      hook.flag("cache_samples", false);  // only saves ClassyVision some loading
    } else if (name == "checkpoint") {
      const std::vector<std::string> phases = hook.has("phase_types")
                                                  ? hook.choices("phase_types", {"train", "test"})
                                                  : std::vector<std::string>{"train"};
      config.saving = {hook.text("checkpoint_folder", ""), hook.integer("checkpoint_period", 1, 1),
                       std::ranges::count(phases, "train") > 0, std::ranges::count(phases, "test") > 0};
    } else if (hook.has("log_freq")) {
      config.log_freq = hook.integer("log_freq", 1);
    }
    hook.finish();
  }
}

void read_datasets(Section section, Config& config) {
  if (section.has("train") || !config.test_only) config.train = read_dataset(section.section("train"), true);
  if (section.has("test") || config.test_only) config.test = read_dataset(section.section("test"), false);
  section.finish();
}

/// The loss is optional for an exported model, and cannot be changed if the model computes its own.
void read_objective(Section& task, Config& config) {
  const ExportedModelPtr& exported = config.model.exported;
  if (!exported || task.has("loss")) config.label_smoothing = read_label_smoothing(task.section("loss"));
  if (task.has("mixup")) config.mixup = read_mixup(task.section("mixup"));
  if (exported && exported->traits().loss && (config.mixup || config.label_smoothing > 0))
    task.fail(config.mixup ? "mixup" : "loss",
              fmt::format("cannot apply, since {} computes its own loss", exported->name()));
}

Config improvise_config(const ExportedModelPtr& exported) {
  const DatasetConfig examples{.source = ExampleInputs(),
                               .batchsize_per_replica = exported->example_batch_size()};
  return {.num_epochs = 1,
          .model = {.exported = exported},
          .train = examples,
          .test = examples,
          .optimizer = OptimizerConfig{.name = "sgd",
                                       .options = {{"lr", fixed_value(1e-3)},
                                                   {"momentum", fixed_value(0.9)},
                                                   {"weight_decay", fixed_value(0)}}},
          .distributed = {.find_unused_parameters = true, .bucket_cap_mb = kBucketMegabytes},
          .is_improvised = true};
}

}  // namespace

std::string_view default_config_text() {
  return kDefaultConfig;
}

Config parse_config(std::string_view text, const ExportedModelPtr& exported) {
  const Json json = parse_config_text(std::string(text));
  Section task(json, "");
  task.choice("name", {"classification_task"}, "classification_task");
  task.refuse("use_gpu", "the trainer runs on the CPU", false);

  Config config{.seed = task.integer("seed", 0, 0),
                .num_epochs = task.integer("num_epochs", 1),
                .test_only = task.flag("test_only", false),
                .test_phase_period = task.integer("test_phase_period", 1, 1),
                .model = exported ? read_model(task.section_or_empty("model"), exported)
                                  : read_model(task.section("model"))};
  read_objective(task, config);
  read_datasets(task.section("dataset"), config);
  if (config.test_only) {
    std::ignore = task.has("optimizer");  // allowed, and not read
    config.train.reset();
  } else {
    config.optimizer = read_optimizer(task.section("optimizer"), config.train_phases());
  }
  if (task.flag("use_sharded_ddp", false) && config.optimizer && !config.optimizer->is_zero)
    task.fail("use_sharded_ddp", "needs the optimizer \"zero\"");
  config.bn_weight_decay = task.flag("bn_weight_decay", false);
  if (task.has("simulated_global_batchsize"))
    config.simulated_global_batchsize = task.integer("simulated_global_batchsize", 1);
  if (task.has("clip_grad_norm")) config.clip_grad_norm = task.number("clip_grad_norm", kPositive);
  config.autocast = task.has("amp_args");
  if (config.autocast) read_autocast(task.section("amp_args"));
  config.distributed = read_distributed(task);
  config.meters = read_meters(task.section_or_empty("meters"));
  read_hooks(task, config);
  task.finish();
  return config;
}

Config read_config(const std::string& path, const ExportedModelPtr& exported) {
  if (path.empty()) return exported ? improvise_config(exported) : parse_config(kDefaultConfig);
  constexpr std::uint64_t kLargest = 16'000'000;
  const ckpt::SourcePtr file = ckpt::file_at(path);
  return ckpt::in_file(path, [&] {
    if (file->size() > kLargest) usage_error("the file is too large to be a config");
    return parse_config(file->read_all(), exported);
  });
}

}  // namespace trainer
