#include "config/components.hpp"

namespace trainer {
namespace {

struct OptionSpec {
  std::string name;
  Range range;
  double fallback;
};

std::vector<OptionSpec> options_of(const std::string& optimizer) {
  const bool is_adamw = optimizer == "adamw";
  std::vector<OptionSpec> specs = {{"lr", kNotNegative, is_adamw ? 0.01 : 0.1},
                                   {"weight_decay", kNotNegative, is_adamw ? 0.01 : 0}};
  if (optimizer == "sgd" || optimizer == "rmsprop") specs.push_back({"momentum", kBelowOne, 0});
  if (optimizer != "sgd") specs.push_back({"eps", kNotNegative, 1e-8});
  if (optimizer == "rmsprop") specs.push_back({"alpha", kBelowOne, 0.99});
  return specs;
}

/// Each option that the section sets, as a number or as a scheduler, replaces its entry in `options`.
OptionSchedules read_options(Section& section, const std::vector<OptionSpec>& specs, std::int64_t phases,
                             OptionSchedules options) {
  Section schedulers = section.section_or_empty("param_schedulers");
  for (const auto& [name, range, fallback] : specs) {
    if (section.has_section(name)) {  // older configs put the scheduler here
      options[name] = read_schedule(section.section(name), phases, range);
    } else if (section.has(name) || !options.contains(name)) {
      options[name] = fixed_value(section.number(name, range, fallback));
    }
    if (schedulers.has(name)) options[name] = read_schedule(schedulers.section(name), phases, range);
  }
  schedulers.finish();
  return options;
}

void read_sgd(Section& section, OptimizerConfig& config) {
  config.nesterov = section.flag("nesterov", false);
  if (config.nesterov && config.options.at("momentum").at(0) == 0)
    section.fail("nesterov", "needs a momentum above 0");
  Section larc = section.section_or_empty("larc_config");
  const LarcConfig settings{larc.number("trust_coefficient", kPositive, 0.02), larc.flag("clip", true),
                            larc.number("eps", kNotNegative, 1e-8)};
  larc.finish();
  if (section.flag("use_larc", false)) config.larc = settings;
}

void read_transforms(Section& parent, DatasetConfig& config) {
  for (Section& transform : parent.sections("transforms")) {
    const std::string name = transform.choice(
        "name", {"apply_transform_to_key", "generic_image_transform", "ToTensor", "Normalize"});
    if (name == "Normalize") {
      const Normalization& added = config.normalizations.emplace_back(
          Normalization{transform.numbers("mean", kAnyNumber), transform.numbers("std", kPositive)});
      if (added.mean.size() != added.deviation.size()) transform.fail("std", "must be as long as \"mean\"");
    } else if (name == "ToTensor") {
      config.to_tensor = true;
    } else {
      transform.refuse("key", "only the input can be transformed", "input");
      read_transforms(transform, config);
    }
    transform.finish();
  }
}

}  // namespace

ModelConfig read_model(Section section) {
  ModelConfig config;
  const std::string name = section.choice("name", {"mlp", "convnet", "transformer"});
  if (name == "mlp") {
    config.architecture =
        MlpConfig{section.integer("input_dim", 1),      section.integer("output_dim", 1),
                  section.integers("hidden_dims", 1),   section.number("dropout", kBelowOne, 0),
                  section.flag("use_batchnorm", false), section.integer("unused_dim", 0, 0)};
  } else if (name == "convnet") {
    config.architecture = ConvNetConfig{
        section.integer("in_channels", 1, 3),
        section.has("channels") ? section.integers("channels", 1) : std::vector<std::int64_t>{8, 16},
        section.integer("num_classes", 1)};
  } else {
    const TransformerConfig transformer{
        section.integer("vocab_size", 1), section.integer("max_length", 1, 64), section.integer("dim", 1, 32),
        section.integer("num_heads", 1, 4), section.integer("num_layers", 0, 2)};
    if (transformer.dim % transformer.num_heads != 0)
      section.fail("dim", "must be a multiple of \"num_heads\"");
    config.architecture = transformer;
  }
  if (section.has("frozen")) config.frozen = section.texts("frozen");
  section.finish();
  return config;
}

ModelConfig read_model(Section section, const ExportedModelPtr& exported) {
  return {.exported = exported,
          .frozen = section.has("frozen") ? section.texts("frozen") : std::vector<std::string>()};
}

DatasetConfig read_dataset(Section section, bool is_train) {
  DatasetConfig config;
  const std::string name = section.choice("name", {"synthetic_image", "synthetic_tokens", "tensors"});
  if (name == "synthetic_image") {
    config.source = SyntheticImages{section.integer("crop_size", 1), section.number("class_ratio", kShare),
                                    section.integer("seed", 0)};
    section.refuse("num_classes", "synthetic images have 2 classes", 2);
  } else if (name == "synthetic_tokens") {
    config.source = SyntheticTokens{section.integer("vocab_size", 1), section.integer("length", 1),
                                    section.integer("seed", 0)};
  } else {
    config.source =
        StoredTensors{section.text("path"), section.text("input", ""), section.text("target", "")};
  }
  if (name != "tensors" || section.has("num_samples")) config.num_samples = section.integer("num_samples", 1);
  config.batchsize_per_replica = section.integer("batchsize_per_replica", 1);
  config.use_shuffle = section.flag("use_shuffle", false);
  if (is_train) config.phases_per_epoch = section.integer("phases_per_epoch", 1, 1);
  section.refuse("use_augmentation", "there is no augmentation but mixup and CutMix", false);
  read_transforms(section, config);
  section.finish();
  return config;
}

OptimizerConfig read_optimizer(Section outer, std::int64_t phases) {
  std::vector<std::string> names = {"sgd", "adam", "adamw", "rmsprop", "zero"};
  std::optional<Section> base;
  if (outer.choice("name", names) == "zero") base = outer.section("base_optimizer");
  names.pop_back();
  Section& section = base ? *base : outer;
  OptimizerConfig config{.name = section.choice("name", names), .is_zero = base.has_value()};
  const std::vector<OptionSpec> specs = options_of(config.name);
  config.options = read_options(section, specs, phases, {});
  // ClassyVision keeps the schedulers beside the base optimizer.
  if (base) config.options = read_options(outer, specs, phases, config.options);
  if (config.name == "sgd") {
    read_sgd(section, config);
  } else if (config.name == "rmsprop") {
    config.centered = section.flag("centered", false);
  } else {
    const std::vector<double> betas =
        section.has("betas") ? section.numbers("betas", kBelowOne) : std::vector{0.9, 0.999};
    if (betas.size() != 2) section.fail("betas", "must be two numbers");
    config.betas = {betas[0], betas[1]};
    config.amsgrad = section.flag("amsgrad", false);
  }
  for (Section& group : section.sections("param_groups")) {
    config.groups.push_back({group.texts("params"), read_options(group, specs, phases, config.options)});
    group.finish();
  }
  section.finish();
  outer.finish();
  return config;
}

}  // namespace trainer
