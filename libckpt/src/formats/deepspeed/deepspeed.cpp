#include "formats/deepspeed/deepspeed.hpp"

#include <algorithm>
#include <array>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/deepspeed/experts.hpp"
#include "formats/deepspeed/weights.hpp"
#include "formats/flat_state.hpp"
#include "tensor/lost.hpp"
#include "tree/provenance.hpp"

namespace ckpt::deepspeed {
namespace {

constexpr auto kOptionalKeys =
    std::to_array<std::string_view>({"lr_scheduler", "data_sampler", "random_ltd"});

std::int64_t count_stages(const Stage& first) {
  const Value degree = first.saved("checkpoint_parallel_dimensions").get("tp_degree");
  const Value recorded = first.saved("mp_world_size");
  const std::int64_t stages = std::max(first.files.models.rbegin()->first + 1,
                                       recorded.is(Kind::integer) ? recorded.as_integer() : 1);
  const bool is_pipeline = first.saved("module").is_none();
  const auto is_several = [](Value count) { return count.is(Kind::integer) && count.as_integer() > 1; };
  // Ulysses sequence parallelism records its size as a tensor-parallel degree, but splits no weight, and
  // leaves the model-parallel size at 1.
  const bool is_tensor_parallel =
      (is_several(degree) && (!recorded.is(Kind::integer) || is_several(recorded))) ||
      is_several(first.saved("ds_config").get("tensor_parallel").get("autotp_size"));
  if ((stages > 1 && !is_pipeline) || first.files.has_split_layers || is_tensor_parallel) {
    unsupported(
        "the run used tensor parallelism, and the files do not record along which axis each tensor was "
        "split");
  }
  return stages;
}

void require_supported(const Stage& first) {
  if (first.tag.has_folder("offloaded_tensors")) {
    unsupported(
        "the run used NVMe offload, whose swap files under offloaded_tensors/ do not say which tensor they "
        "hold");
  }
  if (const Value layers = first.saved("ds_autoep_layers");
      !layers.is_none() && !(layers.is_sequence() && layers.items().empty())) {
    unsupported("the run used AutoEP, whose fused experts cannot be rebuilt yet");
  }
}

/// In stage 3, every rank's model file describes the whole run.
Checkpoint read_fullest_model_file(const Folder& tag, const RankFiles& files, const OpenOptions& options,
                                   Checkpoint& out) {
  const SavedRanks saved = find_saved_ranks(
      tag, files, files.rbegin()->first + 1,
      [](std::int64_t rank) { return fmt::format("the model file of rank {}", rank); }, options.run);
  const std::string& name = saved.files[saved.fullest];
  if (saved.fullest > 0)
    report_loss(
        out, "rank_0",
        "its model file is missing or damaged, so the buffers and the client state come from " + name);
  return tag.read(name);
}

std::vector<Stage> open_stages(const Folder& tag, const Files& files, const OpenOptions& options,
                               Checkpoint& out) {
  const auto open = [&](std::int64_t number, Value weights) {
    const auto found = files.models.find(number);
    if (found != files.models.end() && files.has_model_per_rank && tag.is_salvaging())
      return Stage{tag,
                   files,
                   options,
                   out,
                   weights,
                   number,
                   read_fullest_model_file(tag, found->second, options, out)};
    if (found == files.models.end() || !found->second.contains(0)) {
      corrupt("the model file {} is missing",
              files.has_model_per_rank ? rank_file_name(number, 0, "model") : model_file_name(number));
    }
    return Stage{tag, files, options, out, weights, number, tag.read(found->second.at(0))};
  };
  std::vector<Stage> stages;
  Stage& first = stages.emplace_back(open(0, {}));
  require_supported(first);
  const Value module =
      in_file(first.model_file.origin.name, [&] { return first.model_file.root.at("module"); });
  const Value weights = first.weights = module.is_none() ? out.tree.ordered_dict() : out.tree.copy(module);
  for (std::int64_t number = 1, count = count_stages(first); number < count; ++number)
    stages.push_back(open(number, weights));
  for (const Stage& stage : stages) {
    const Names both = {stages.front().model_file.origin.name, stage.model_file.origin.name};
    require_same_entry({{stages.front().model_file.root, stage.model_file.root}, both}, "global_steps");
    if (stage.saved("buffer_names").is_none()) continue;
    for (const Value name : stage.saved("buffer_names").items())
      out.provenance->buffer_names.push_back(name.text());
  }
  return stages;
}

/// DeepSpeed 0.17 saves no `param_shapes` for a mixture of experts. Its model and expert files are whole.
Trained without_parameter_shapes(const Stage& first) {
  if (!first.options.skip_optimizer)
    unsupported({{Action::weights_only, "to get the weights in the precision of training"}},
                "this version of DeepSpeed saved no param_shapes for a mixture of experts, so the "
                "optimizer's flat partitions cannot be split into parameters");
  first.out.warn(
      "took the weights in training precision, since the files do not say which parameters the master "
      "weights belong to");
  return {.layout = "ZeRO"};
}

Trained read_trained(const std::vector<Stage>& stages) {
  const Stage& first = stages.front();
  const bool is_universal = first.tag.has_folder("zero");
  const bool is_sharded = is_universal || !first.files.optimizers.empty() || first.files.has_model_per_rank ||
                          !first.saved("param_shapes").is_none();
  if (!is_sharded) return read_unsharded(stages);
  if (!first.files.experts.empty() && first.saved("param_shapes").is_none())
    return without_parameter_shapes(first);
  Trained trained;
  for (const Stage& stage : stages) {
    if (!is_universal && !stage.files.optimizers.contains(stage.number)) {
      corrupt(
          "the checkpoint's optimizer files, such as {}, are missing{}",
          rank_file_name(stage.number, 0, "optim"),
          stage.files.has_model_per_rank
              ? ""
              : fmt::format("; for the weights in training precision, open the file {} instead of the folder",
                            model_file_name(stage.number)));
    }
    append(trained, is_universal ? read_universal(stage) : read_partitions(stage));
    if (stage.files.has_model_per_rank)
      append(trained, {.layout = trained.layout, .masters = read_frozen_pieces(stage)});
  }
  return trained;
}

void add_optimizer(const Groups& groups, Checkpoint& out) {
  const Value optimizer = out.tree.dict();
  write_groups(out.tree, optimizer, groups, KeyedBy::name);
  out.tree.set(out.root, "optimizer", optimizer);
  if (groups.front().settings.is_none()) {
    out.warn(
        "the run used elastic_checkpoint, which does not save the optimizer's hyperparameters; copy them "
        "into param_groups from a new optimizer before loading");
  }
}

void add_other_entries(const Stage& first, Checkpoint& out) {
  for (const auto& [key, value] : first.model_file.root.dict()) {
    const std::string name = key.is(Kind::string) ? key.text() : "";
    if (is_layout_key(name) || (value.is_none() && std::ranges::count(kOptionalKeys, name) > 0)) continue;
    if (name == "model") out.note("renamed the client state's entry \"model\" to \"client_model\"");
    out.root.dict().set(name == "model" ? out.tree.string("client_model") : out.tree.copy(key),
                        out.tree.copy(value));
  }
}

/// Except in stage 3, the model files hold all weights, though only in training precision.
void fall_back_on_model_files(Value weights, const std::string& damage, Checkpoint& out) {
  for (const auto& [key, value] : weights.dict()) {
    const bool is_placeholder = value.is(Kind::tensor) && value.tensor().numel() == 0;
    if (is_placeholder) value.tensor_object().tensor = lost_value(damage);
  }
  report_loss(out, "optimizer", damage);
  out.warn(
      "the master weights cannot be read, so the weights come from the model files, in the precision of "
      "training");
}

/// From stage 2 on, DeepSpeed lists the frozen parameters unless it was told to leave them out.
void doubt_if_frozen_were_excluded(const Stage& first, const Trained& trained) {
  const Value stage = first.zero_setting("stage");
  const Value* listed = first.model_file.root.dict().find("frozen_param_shapes");
  const bool lists_them = first.files.has_model_per_rank || trained.zero_stage >= 2 ||
                          (stage.is(Kind::integer) && stage.as_integer() >= 2);
  bool lacks_some = lists_them && listed != nullptr && listed->is_none();
  if (const Dict* aliases = first.saved("shared_params").mapping();
      aliases != nullptr && !first.saved("module").is_none()) {
    for (const auto& [alias, name] : *aliases)
      lacks_some = lacks_some || !first.weights.dict().contains(name.text());
  }
  if (!lacks_some) return;
  std::erase_if(first.out.provenance->doubts,
                [](const Doubt& doubt) { return doubt.kind == Doubt::Kind::frozen_weights_missing; });
  add_doubt(first.out, Doubt::Kind::frozen_weights_missing,
            "the checkpoint was saved with exclude_frozen_parameters, so it lacks all frozen weights, such "
            "as the base model of a LoRA adapter");
}

/// DeepSpeed casts the whole model for 16-bit training. Even the placeholders of stage 3 have that dtype.
std::optional<DType> narrow_dtype_in(Value weights) {
  for (const auto& [name, tensor] : list_tensors(weights)) {
    if (tensor.dtype() == DType::bfloat16 || tensor.dtype() == DType::float16) return tensor.dtype();
  }
  return std::nullopt;
}

void read_tag(const Folder& tag, const OpenOptions& options, Checkpoint& out) {
  const Files files(tag);
  tag.announce(files.names());
  out.root = out.tree.dict();
  const std::vector<Stage> stages = open_stages(tag, files, options, out);
  const Stage& first = stages.front();
  const bool is_pipeline = first.saved("module").is_none();
  const bool has_experts = !first.saved("num_experts").is_none();
  if (is_pipeline && has_experts)
    unsupported("the run combined MoE experts with pipeline parallelism, which is not supported yet");
  if (is_pipeline) add_layers(stages);
  if (has_experts) add_experts(first);
  out.provenance->live_dtype = narrow_dtype_in(first.weights);
  Trained trained;
  Names rounded;
  const auto read = [&] {
    trained = read_trained(stages);
    if (tag.is_salvaging()) rounded = replace_lost_masters(first.weights, trained.masters);
    put_in_place(stages, trained.masters);
  };
  std::string damage;
  if (tag.is_salvaging()) {
    damage = damage_in(read, tag.name());
  } else {
    read();
  }
  if (!damage.empty()) trained.groups.clear();
  doubt_if_frozen_were_excluded(first, trained);

  out.tree.set(out.root, "model", first.weights);
  if (!options.skip_optimizer && !trained.groups.empty()) add_optimizer(trained.groups, out);
  if (!options.skip_optimizer && !trained.loss_scaler.is_none())
    out.tree.set(out.root, "loss_scaler", trained.loss_scaler);
  if (!damage.empty()) fall_back_on_model_files(first.weights, damage, out);
  if (damage.empty() && !rounded.empty())
    report_loss(
        out, "master_weights",
        "these weights come from the model file, in the precision of training: " + list_some(rounded, 8));
  add_other_entries(first, out);
  out.origin.format = Format::deepspeed;
  out.provenance->group_order = trained.is_order_known ? GroupOrder::user : GroupOrder::unknown;
  out.origin.layout = fmt::format("DeepSpeed {}{}{}", trained.layout, has_experts ? ", MoE" : "",
                                  is_pipeline ? ", pipeline" : "");
  out.origin.world_size = first.ranks() * std::ssize(stages);
}

}  // namespace
}  // namespace ckpt::deepspeed

bool ckpt::is_deepspeed_shard(const Checkpoint& file, const Folder* beside) {
  const Value root = file.root;
  const Value optimizer = root.get("optimizer_state_dict");
  if (!optimizer.get("zero_stage").is_none() || !optimizer.get("partition_count").is_none()) return true;
  if (!root.get("ds_version").is_none() && root.mapping() != nullptr && root.mapping()->contains("module")) {
    const Value model_ranks = root.get("mp_world_size");
    const Value stage = root.get("ds_config").get("zero_optimization").get("stage");
    return root.get("module").is_none() || !root.get("num_experts").is_none() ||
           (model_ranks.is(Kind::integer) && model_ranks.as_integer() > 1) ||
           (stage.is(Kind::integer) && stage.as_integer() == 3) ||
           (stage.is_none() && file_name_of(file).starts_with("zero_pp_rank_"));
  }
  // The files of a pipeline's layers and of experts are bare state dicts.
  const std::string name = file_name_of(file);
  return (name.starts_with("layer_") || name.starts_with("expp_rank_")) && name.ends_with("_states.pt") &&
         beside != nullptr && std::ranges::count_if(beside->listing.files, [](const std::string& other) {
                                return other.ends_with("_states.pt");
                              }) > 1;
}

void ckpt::read_deepspeed_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  const Folder tag = deepspeed::choose_tag(folder, options, out);
  in_file(tag.name(), [&] { deepspeed::read_tag(tag, options, out); });
  out.origin.name = tag.name();
}
