#include "formats/deepspeed/stage.hpp"

#include <set>

#include "base/fail.hpp"
#include "formats/flat_state.hpp"
#include "formats/torch/rebuild.hpp"

namespace ckpt::deepspeed {

std::int64_t Stage::ranks() const {
  // MiCS shards within a smaller group, and only the first such group saves.
  Value mics = zero_setting("mics_shard_size");
  Checkpoint first_rank;
  if (const auto own = files.optimizers.find(number);
      !has_config() && files.has_model_per_rank && own != files.optimizers.end() &&
      std::ssize(own->second) < model_file.root.at("dp_world_size").as_integer()) {
    first_rank = tag.read(own->second.begin()->second);
    mics = first_rank.root.get("optimizer_state_dict").get("partition_count");
  }
  const std::int64_t count = mics.is(Kind::integer) && mics.as_integer() > 0
                                 ? mics.as_integer()
                                 : model_file.root.at("dp_world_size").as_integer();
  if (count < 1) corrupt("the model file records an invalid world size of {}", count);
  return count;
}

SavedRanks Stage::saved_ranks(const std::map<std::int64_t, RankFiles>& all, std::string_view kind) const {
  return find_saved_ranks(
      tag, all.at(number), ranks(), [&](std::int64_t rank) { return rank_file_name(number, rank, kind); },
      options.run);
}

Parameters parameters_from(Value shapes) {
  Parameters parameters;
  for (const auto& [name, shape] : shapes.dict()) parameters.push_back({name.text(), shape_from(shape)});
  return parameters;
}

std::vector<Parameters> flat_buffers_from(Value param_shapes) {
  if (param_shapes.is_none())
    unsupported(
        "the checkpoint has no param_shapes entry, so the flat partitions cannot be split into parameters");
  if (!param_shapes.is_sequence()) return {parameters_from(param_shapes)};  // before 0.5.4
  std::vector<Parameters> buffers;
  for (const Value shapes : param_shapes.items()) buffers.push_back(parameters_from(shapes));
  return buffers;
}

std::vector<std::vector<std::size_t>> buffers_by_group(Value param_groups, std::size_t buffers) {
  std::vector<std::vector<std::size_t>> groups;
  std::size_t next = 0;
  for (const Value group : param_groups.items()) {
    groups.emplace_back();
    for (const Value buffer : group.at("params").items()) {
      if (std::cmp_not_equal(buffer.as_integer(), next))
        corrupt("the optimizer's parameter groups do not list the flat buffers in order");
      groups.back().push_back(next++);
    }
  }
  if (next != buffers)
    corrupt("the optimizer has {} flat buffers, but the model file describes {}", next, buffers);
  return groups;
}

Value read_loss_scaler(Value optimizer, Tree& tree) {
  if (!is_true(optimizer.get("dynamic_loss_scale"))) return {};
  // ZeRO saves its scaler, and stage 0 the same fields among its own.
  const Value holder = optimizer.get("loss_scaler").is_none() ? optimizer : optimizer.at("loss_scaler");
  const Value counters = tree.dict();
  for (const char* name : {"cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis"}) {
    if (!holder.get(name).is_none()) tree.set(counters, name, tree.copy(holder.at(name)));
  }
  return counters;
}

void append(Trained& whole, Trained stage) {
  if (whole.loss_scaler.is_none()) whole.loss_scaler = stage.loss_scaler;
  std::set<std::string> known;
  for (const NamedTensor& master : whole.masters) known.insert(master.name);
  for (NamedTensor& master : stage.masters) {
    if (!known.contains(master.name)) whole.masters.push_back(std::move(master));
  }
  for (std::size_t index = 0; index < stage.groups.size(); ++index) {
    if (index == whole.groups.size()) whole.groups.push_back({.settings = stage.groups[index].settings});
    for (Slot& slot : stage.groups[index].slots) {
      if (!known.contains(slot.name)) whole.groups[index].slots.push_back(std::move(slot));
    }
  }
  whole.layout = std::move(stage.layout);
  whole.zero_stage = std::max(whole.zero_stage, stage.zero_stage);
  whole.is_order_known = whole.is_order_known && stage.is_order_known;
}

}  // namespace ckpt::deepspeed
