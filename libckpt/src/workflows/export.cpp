#include "workflows/export.hpp"

#include <algorithm>
#include <ranges>

#include "architectures/dialects.hpp"
#include "architectures/expected_shapes.hpp"
#include "architectures/meta_model.hpp"
#include "architectures/ties.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/json.hpp"
#include "io/locations.hpp"
#include "ops/model_prefix.hpp"
#include "ops/peft_names.hpp"
#include "ops/trained_config.hpp"
#include "tree/provenance.hpp"
#include "workflows/model_folder.hpp"
#include "workflows/run_files.hpp"

namespace ckpt {
namespace {

class Exporter {
 public:
  Exporter(Checkpoint& checkpoint, const ExportOptions& options)
      : checkpoint_(checkpoint), options_(options), run_files_(checkpoint) {
    if (options.dequantize) dequantizing_ = {.dtype = options.dtype, .block_size = options.block_size};
    if (options.base_model)
      base_.emplace(open_base_model(*options.base_model, options.opening, dequantizing_));
    gather_companions();
  }

  ExportReport run(const Location& output) {
    ModelFolder folder = in_file(checkpoint_.origin.name, [this] {
      HubModel model = take_weights();
      ModelFolder planned =
          has_peft_names(names_of(model.weights)) ? with_adapter(model) : without_adapter(model);
      std::ranges::move(model.notes, std::back_inserter(checkpoint_.notes));
      return planned;
    });
    folder.metadata = checkpoint_.metadata;
    report_.dtype = main_dtype(folder.weights);
    report_.saved = write_model_folder(folder, output, checkpoint_.provenance->inputs, options_.save);
    return std::move(report_);
  }

 private:
  void protect(const std::string& name) const {
    const std::vector<Input>& inputs = checkpoint_.provenance->inputs;
    const Location file = inputs.empty() ? Location(name) : in_store_of(inputs.front().location, name);
    checkpoint_.provenance->inputs.push_back(
        {.location = file, .files = {file}, .role = Input::Role::settings});
  }

  void gather_companions() {
    for (const Folder& folder : run_files_.own()) companions_.add_from(folder);
    has_own_config_ = companions_.has(CompanionKind::config);
    if (base_) {
      if (run_files_.root() != nullptr) companions_.add_from(*run_files_.root(), CompanionKind::config);
      has_own_tokenizer_ = companions_.has(CompanionKind::tokenizer);
      companions_.add_from(base_->folder);
      add_inputs(checkpoint_, base_->checkpoint);
    }
    for (const Folder& folder : run_files_.nearby()) {
      if (!base_) companions_.add_from(folder);
    }
    for (const SourcePtr& file : companions_.files() | std::views::values) protect(file->name());
  }

  HubModel take_weights() {
    const bool is_of_lightning = !checkpoint_.root.get("pytorch-lightning_version").is_none();
    arguments_ = checkpoint_.root.get("args");
    use_pretrained_copy();
    Selection selection = options_.selection;
    selection.weights_only = true;
    select(checkpoint_, selection);
    if (dequantizing_) dequantize(checkpoint_, *dequantizing_);

    HubModel model{tensor_map_of(checkpoint_), ModelConfig(companions_.text_of(kConfigFile))};
    PrefixClues clues{.chosen = options_.prefix, .is_nested = is_of_lightning && selection.submodule.empty()};
    std::ranges::copy(expected_shapes(model.config) | std::views::keys, std::back_inserter(clues.known));
    // A run with a config of its own saved the model itself, which may have another head than its base.
    if (base_ && !has_own_config_)
      std::ranges::copy(base_->model.weights | std::views::keys, std::back_inserter(clues.known));
    report_.prefix = remove_model_prefix(model, clues);
    return model;
  }

  /// It has the right names for any family, and an adapter's frozen new embeddings, which the shards lack.
  void use_pretrained_copy() {
    if (options_.dtype && options_.dtype != checkpoint_.provenance->live_dtype &&
        !run_files_.find(kAdapterConfigFile))
      return;
    std::optional<Checkpoint> copy =
        options_.selection.at.empty() ? run_files_.pretrained_copy(options_.opening) : std::nullopt;
    if (!copy) return;
    checkpoint_.root = checkpoint_.tree.copy(copy->root);
    checkpoint_.provenance->live_dtype.reset();
    checkpoint_.provenance->doubts.clear();
    for (const FileEntry& file : copy->origin.files) protect(file.name);
  }

  void cast_as_asked(TensorMap& weights) const {
    if (const std::optional<DType> dtype =
            options_.dtype ? options_.dtype : checkpoint_.provenance->live_dtype)
      cast_weights(weights, *dtype);
  }

  static void require_config(const HubModel& model) {
    if (model.config.is_empty())
      bad_request(
          {{Action::give_base_model, "to take it, and the tokenizer, from the model that was trained"}},
          "no {} was saved with the checkpoint", kConfigFile);
  }

  void use_saved_arguments(HubModel& model) {
    const SourcePtr params =
        dialect_of(names_of(model.weights)) == &meta_dialect() ? run_files_.find(kMetaParamsFile) : nullptr;
    if (params && arguments_.is_none()) {
      protect(params->name());
      arguments_ =
          in_file(params->name(), [&] { return parse_json(small_text_of(*params), checkpoint_.tree); });
    }
    trained_ = trained_model(model.weights, arguments_);
    if (trained_) describe_in_config(*trained_, model);
    if (!trained_ && dialect_of(names_of(model.weights)) == &megatron_dialect() && !model.config.is_empty())
      model.notes.push_back({Note::Level::warning,
                             "the checkpoint has Megatron's weights but not its args, so the config is "
                             "trusted for the rotary embedding, the norms and the size of the vocabulary; "
                             "export the run's own folder to have them checked"});
  }

  void complete(HubModel& model) {
    use_saved_names(model);
    if (trained_) fit_to_weights(*trained_, model);
    report_.completeness = complete_model(model, base_ ? &base_->model : nullptr, has_own_config_);
    // These frameworks save frozen weights too, so the base would add layers that the run never had.
    if (trained_ && !report_.completeness.from_base.empty())
      bad_request("the run lacks {}, so it is incomplete or the base model is of another family",
                  list_some(report_.completeness.from_base));
    if (report_.completeness.checked_against != Reference::none) return;
    if (!checkpoint_.provenance->is_partial_allowed &&
        std::ranges::count(checkpoint_.provenance->doubts, Doubt::Kind::frozen_weights_missing,
                           &Doubt::kind) > 0)
      bad_request({{Action::give_base_model, "to take them from the pretrained model's weights"}},
                  "the run did not save its frozen weights");
  }

  ModelFolder without_adapter(HubModel& model) {
    for (const std::string& name : checkpoint_.provenance->side_files) {
      if (name.starts_with("adapter_model."))
        ambiguous(
            "the folder holds both a model and an adapter; name the file of the one that you mean, such as "
            "{}",
            name);
    }
    if (options_.merge || options_.adapter_config)
      bad_request("the checkpoint holds no PEFT adapter; its keys are {}",
                  list_some(names_of(model.weights), 3));
    use_saved_arguments(model);
    require_config(model);
    cast_as_asked(model.weights);
    complete(model);
    return finished(model);
  }

  ModelFolder finished(HubModel& model) {
    settle_ties(model, options_.save.run);
    settle_dtype(model);
    // The Trainer turns the cache off for training, and saves the config that way.
    if (has_own_config_ && model.config.get("use_cache").is(Kind::boolean) &&
        !model.config.is_true("use_cache") && companions_.has(CompanionKind::generation))
      model.config.set("use_cache", Value::boolean(true));
    if (model.config.size_of("vocab_size") && !companions_.has(CompanionKind::tokenizer)) {
      model.notes.push_back({Note::Level::warning, "no tokenizer was found, so the folder has none"});
      if (!base_)
        model.notes.back().remedies = {{Action::give_base_model, "to take it from the pretrained model"}};
    }
    if (base_ && !has_own_tokenizer_ && companions_.has(CompanionKind::tokenizer) &&
        model.config.size_of("vocab_size") > base_->model.config.size_of("vocab_size"))
      model.notes.push_back({Note::Level::warning,
                             "the vocabulary has grown, but the run saved no tokenizer, so the folder has "
                             "the base model's, which lacks the new tokens"});
    return folder_for_model(model, companions_);
  }

  std::string adapter_config_text(const TensorMap& weights) {
    const SourcePtr file =
        options_.adapter_config ? file_at(*options_.adapter_config) : run_files_.find(kAdapterConfigFile);
    if (file) {
      protect(file->name());
      return small_text_of(*file);
    }
    if (const SourcePtr meta = run_files_.find("lora_train_meta.json"))
      return adapter_config_from_verl(small_text_of(*meta), weights,
                                      options_.base_model.value_or(Location()).name());
    bad_request({{Action::give_adapter_config, "to give the config that the adapter was trained with"}},
                "the checkpoint holds a PEFT adapter, but no {} was saved with it, and the weights do not "
                "show its alpha",
                kAdapterConfigFile);
  }

  ModelFolder with_adapter(HubModel& model) {
    std::string config_text = adapter_config_text(model.weights);
    const ModelConfig settings(config_text, kAdapterConfigFile);
    PeftParts parts = split_peft_model(model.weights, settings.text_of("bias"));
    if (options_.merge) return merged(model, std::move(parts), LoraConfig(std::move(config_text)));

    report_.is_adapter = true;
    keep_resized_weights(parts);
    cast_as_asked(parts.adapter);
    check_adapter(parts, config_text);
    if (base_ && !checkpoint_.provenance->is_partial_allowed && settings.text_of("init_lora_weights").empty())
      require_frozen(parts, base_->model.weights);
    return folder_for_adapter(std::move(parts.adapter), std::move(config_text), companions_);
  }

  /// As PEFT does, since the base model lacks the rows of new tokens.
  void keep_resized_weights(PeftParts& parts) const {
    if (!base_) return;
    const std::optional<std::int64_t> vocabulary = base_->model.config.size_of("vocab_size");
    const std::string embedding = embedding_among(names_of(parts.base));
    const Shape shape = embedding.empty() ? Shape() : parts.base.at(embedding).shape();
    if (shape.empty() || !vocabulary || shape.front() == *vocabulary) return;
    for (const auto& [name, tensor] : parts.base) {
      if (tensor.shape() != shape) continue;
      const std::string module = std::string(kPeftWrapper) + name.substr(0, name.rfind('.'));
      const bool is_wrapped = parts.adapter.contains(module + ".lora_A.weight") ||
                              parts.adapter.contains(module + ".lora_embedding_A");
      parts.adapter.emplace(module + (is_wrapped ? ".base_layer.weight" : ".weight"), tensor);
    }
  }

  /// Planning a merge compares every name, shape and rank, and reads nothing.
  void check_adapter(const PeftParts& parts, const std::string& config_text) {
    if (!base_ || base_->model.weights.empty()) return;
    HubModel trial{base_->model.weights, ModelConfig(base_->model.config.text())};
    try {
      merge_lora(trial, parts.adapter, LoraConfig(config_text));
      report_.completeness.checked_against = Reference::base_model;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::unsupported && error.kind() != ErrorKind::ambiguous) throw;
    }
  }

  ModelFolder merged(HubModel& model, PeftParts parts, const LoraConfig& config) {
    const bool has_base_weights = base_ && !base_->model.weights.empty();
    if (const std::optional<DType> live = checkpoint_.provenance->live_dtype) {
      cast_weights(parts.adapter, *live);
      cast_weights(parts.base, *live);
    }
    if (!has_base_weights && parts.base.size() <= parts.adapter.size() / 2)
      bad_request({{Action::give_base_model, "to name a folder with the weights that it was trained on",
                    config.settings().text_of("base_model_name_or_path")}},
                  "the checkpoint holds only the adapter, and merging needs the base model's weights too");
    require_config(model);
    if (parts.base.empty()) {
      model.weights = base_->model.weights;
      model.config = ModelConfig(base_->model.config.text());
      // The base itself may lack something. Checking it fills in its ties, so a copy is checked.
      HubModel copy{model.weights, ModelConfig(model.config.text())};
      report_.completeness = complete_model(copy, &base_->model, /*has_own_config=*/false);
    } else {
      model.weights = std::move(parts.base);
      complete(model);
    }

    report_.merged = merge_lora(model, parts.adapter, config, {options_.scale, options_.dtype});
    if (options_.scale != 1 && !report_.merged.replaced.empty())
      model.note("the scale does not apply to the weights that the adapter holds whole: " +
                 list_some(report_.merged.replaced));
    if (options_.dtype) cast_weights(model.weights, *options_.dtype);
    return finished(model);
  }

  Checkpoint& checkpoint_;
  const ExportOptions& options_;
  RunFiles run_files_;
  std::optional<DequantizeOptions> dequantizing_;
  std::optional<BaseModel> base_;
  Companions companions_;
  bool has_own_config_ = false;
  bool has_own_tokenizer_ = false;
  Value arguments_;
  std::optional<TrainedModel> trained_;
  ExportReport report_;
};

}  // namespace

ExportReport export_model(Checkpoint& checkpoint, const Location& output, const ExportOptions& options) {
  if (options.dtype && element_size(*options.dtype) < 2)
    bad_request("from_pretrained cannot load {} weights without scales; choose a dtype of 16 bits or more",
                dtype_name(*options.dtype));
  if (options.block_size && !options.dequantize)
    bad_request("a block size has no effect unless the weights are dequantized");
  // An export makes up for the frozen weights, or fails.
  for (const Doubt& doubt : checkpoint.provenance->doubts) {
    if (doubt.kind == Doubt::Kind::frozen_weights_missing)
      std::erase_if(checkpoint.notes, [&](const Note& note) { return note.text.ends_with(doubt.text); });
  }
  return Exporter(checkpoint, options).run(output);
}

}  // namespace ckpt
