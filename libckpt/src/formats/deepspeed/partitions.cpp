// The optimizer files of ZeRO. Stages 1 and 2 cut each group's flat buffer into one part per rank; stage 3
// cuts each parameter, and lays a rank's pieces end to end.

#include <algorithm>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/deepspeed/agreement.hpp"
#include "formats/deepspeed/experts.hpp"
#include "formats/deepspeed/round_robin.hpp"
#include "formats/flat_state.hpp"
#include "formats/lost_ranks.hpp"
#include "tensor/lost.hpp"
#include "tree/provenance.hpp"

namespace ckpt::deepspeed {
namespace {

/// One flat buffer, on the ranks that share it.
struct FlatBuffer {
  Parameters parameters;
  PerRank masters;
  PerRank states;
  Names losses;  ///< Why each rank's file is lost, or nothing.
};

/// In stages 1 and 2, a stand-in for a lost file needs the length of a part, which the file that it copies
/// may not have. That is `longest`, or one less in the oldest versions.
void resize_lost_parts(const FlatBuffer& buffer, std::int64_t total, std::int64_t longest) {
  const auto fits = [&](std::int64_t length) {
    for (std::size_t part = 0; part < buffer.losses.size(); ++part) {
      if (!buffer.losses[part].empty()) continue;
      const std::int64_t size = buffer.masters.values[part].tensor().numel();
      const std::int64_t rest = total - (static_cast<std::int64_t>(part) * length);
      const auto is_longer = [&](const NamedTensor& named) { return named.tensor.numel() > length; };
      if (size < std::min(rest, length) || size > length ||
          std::ranges::any_of(list_tensors(buffer.states.values[part]), is_longer))
        return false;
    }
    return length * std::ssize(buffer.losses) >= total;
  };
  // With no part left, as can happen to experts, every length gives the same result.
  const bool is_all_lost = std::ranges::none_of(buffer.losses, &std::string::empty);
  if (!is_all_lost && fits(longest) == fits(longest - 1))
    corrupt("the remaining optimizer files do not show where the lost ranks' partitions end");
  const std::int64_t length = fits(longest) ? longest : longest - 1;
  for (std::size_t part = 0; part < buffer.losses.size(); ++part) {
    const auto resize = [&](const Visit& at) {
      if (at.value.is(Kind::tensor) && !at.value.tensor().shape().empty() && at.label != "step")
        at.value.tensor_object().tensor =
            lost_tensor(at.value.tensor().dtype(), {length}, buffer.losses[part]);
      return true;
    };
    if (buffer.losses[part].empty()) continue;
    walk(buffer.masters.values[part], resize);
    walk(buffer.states.values[part], resize);
  }
}

/// The state of the one flat "parameter" at `position` of a group; None before the first step.
Value flat_state(Value optimizer, std::size_t group, std::size_t position) {
  if (optimizer.is_sequence()) return optimizer.at(group);  // elastic_checkpoint
  return state_at(optimizer, group, position);
}

class PartitionReader {
 public:
  /// `data_first` is the config's `use_data_before_expert_parallelism`.
  PartitionReader(const Stage& stage, bool data_first)
      : stage_(stage), data_first_(data_first), ranks_(stage.ranks()), agreement_(stage) {
    const SavedRanks saved = stage.saved_ranks(stage.files.optimizers, "optim");
    losses_ = saved.losses;
    opened_.resize(losses_.size());
    read_each_rank(stage.tag, saved, stage.options.run,
                   [&](std::size_t rank, Checkpoint& file) { opened_[rank] = std::move(file); });
    PerRank roots;
    for (const Checkpoint& file : opened_) {
      file_names_.push_back(file.origin.name);
      roots.values.push_back(file.root);
    }
    roots.files = file_names_;
    require_same_entry(roots, "ds_version");
    saved_ = roots.at("optimizer_state_dict");
    // Before 0.6.0 the shapes were in the optimizer files.
    const Value shapes = stage.saved("param_shapes");
    buffers_ = flat_buffers_from(shapes.is_none() ? roots.values.front().get("param_shapes") : shapes);
  }

  Trained read() {
    const Value zero_stage = saved_.values.front().get("zero_stage");
    const Value number = zero_stage.is(Kind::object) ? zero_stage.object().arguments.at(0) : zero_stage;
    trained_.layout = number.is_none() ? "BF16_Optimizer" : fmt::format("ZeRO stage {}", number.as_integer());
    trained_.zero_stage = number.is_none() ? 0 : number.as_integer();
    trained_.zero_stage == 3 ? read_stage_3() : read_stages_1_and_2();
    trained_.loss_scaler = read_loss_scaler(saved_.values.front(), stage_.out.tree);
    return std::move(trained_);
  }

 private:
  void read_stages_1_and_2() {
    const PerRank optimizers = saved_.at("base_optimizer_state");
    const PerRank masters = flat_masters("single_partition_of_fp32_groups");
    const ExpertNames expert_names(stage_.weights);

    for (std::size_t group = 0; group < buffers_.size(); ++group) {
      std::vector<Slot>& slots = add_group(optimizers, group).slots;
      const std::int64_t sharers = partition_count(group);
      const std::int64_t expert_ranks = ranks_ / sharers;
      for (std::int64_t expert_rank = 0; expert_rank < expert_ranks; ++expert_rank) {
        Names files;
        FlatBuffer buffer{.parameters = buffers_[group]};
        for (Parameter& parameter : buffer.parameters)
          parameter.name = expert_names.global(parameter.name, expert_rank, expert_ranks);
        for (std::int64_t part = 0; part < sharers; ++part) {
          const auto rank = static_cast<std::size_t>(data_first_ ? (expert_rank * sharers) + part
                                                                 : (part * expert_ranks) + expert_rank);
          files.push_back(file_names_[rank]);
          buffer.losses.push_back(losses_[rank]);
          buffer.masters.values.push_back(masters.values[rank].at(group));
          buffer.states.values.push_back(
              in_file(files.back(), [&] { return flat_state(optimizers.values[rank], group, 0); }));
        }
        buffer.masters.files = buffer.states.files = files;
        read_cut_buffer(buffer);
        if (trained_.zero_stage > 0)
          restore_order(std::span(slots).last(buffer.parameters.size()), group, files.size());
      }
    }
    agreement_.require_one_save(step_);
  }

  void restore_order(std::span<Slot> slots, std::size_t group, std::size_t ranks) {
    if (stage_.has_config()) {
      if (is_true(stage_.zero_setting("round_robin_gradients"))) undo_round_robin(slots, ranks);
      return;
    }
    if (stage_.options.skip_optimizer) return;
    // Each rank lists the parameters that it has a part of, in the training script's order.
    std::vector<Names> evidence;
    for (const Value saved : saved_.values) {
      if (const Value lists = saved.get("param_slice_mappings"); lists.is_sequence())
        evidence.push_back(keys_of(lists.at(group)));
    }
    if (!guess_round_robin(slots, ranks, evidence, keys_of(stage_.weights))) trained_.is_order_known = false;
  }

  void read_cut_buffer(const FlatBuffer& buffer) {
    std::int64_t total = 0;
    for (const Parameter& parameter : buffer.parameters)
      total = checked_add(total, element_count(parameter.shape));
    // Some versions cut the padding off and some do not, but a part is short only if all later ones are
    // empty.
    const std::int64_t longest = 2 * divide_up(total, 2 * std::ssize(buffer.losses));
    if (has_losses(buffer.losses) && total > 0) resize_lost_parts(buffer, total, longest);
    const FlatParts parts = parts_of(buffer.masters);
    const std::int64_t length = std::min(longest, std::ranges::max(*parts, {}, &Tensor::numel).numel());
    const auto check = [&](const PerRank& tensors) {
      require_sizes(tensors, [&](std::int64_t part) {
        return std::pair(std::clamp<std::int64_t>(total - (part * length), 0, length), longest);
      });
    };
    check(buffer.masters);
    const std::optional<FlatState> state = state_of(buffer, check);
    Stripes stripes{.length = length};
    for (const Parameter& parameter : buffer.parameters) {
      add_parameter(parameter, parts, state, stripes);
      agreement_.sample(trained_.masters.back(), stripes, buffer.masters.files);
      stripes.skip += element_count(parameter.shape);
    }
  }

  void read_stage_3() {
    const PerRank optimizers = saved_.at("optimizer_state_dict");
    const PerRank masters = flat_masters("fp32_flat_groups");
    const auto groups = buffers_by_group(optimizers.values.front().at("param_groups"), buffers_.size());
    if (partition_count(0) != ranks_)
      fail_mixed(file_names_.front(),
                 "the optimizer state was partitioned among fewer ranks than the model file records");
    for (std::size_t group = 0; group < groups.size(); ++group) {
      add_group(optimizers, group);
      for (std::size_t position = 0; position < groups[group].size(); ++position) {
        const std::size_t index = groups[group][position];
        read_buffer_of_pieces({buffers_[index], masters.at(index), optimizers.map([&](Value optimizer) {
                                 return flat_state(optimizer, group, position);
                               })});
      }
    }
    // Before 0.13.2 the optimizer took one step at start-up.
    if (const auto expected = steps_taken(stage_);
        step_ && expected && (*step_ < *expected || *step_ - 1 > *expected)) {
      add_doubt(stage_.out, Doubt::Kind::mixed,
                fmt::format("the optimizer is at step {}, but {} is at step {}, so unless the run changed "
                            "its optimizer, the files are from different saves",
                            *step_, stage_.model_file.origin.name, *expected));
    }
  }

  void read_buffer_of_pieces(const FlatBuffer& buffer) {
    std::int64_t total = 0;
    for (const Parameter& parameter : buffer.parameters)
      total = checked_add(total, divide_up(element_count(parameter.shape), ranks_));
    const auto check = [&](const PerRank& tensors) {
      require_sizes(tensors, [&](auto) { return std::pair(total, total); });
    };
    check(buffer.masters);
    const FlatParts parts = parts_of(buffer.masters);
    const std::optional<FlatState> state = state_of(buffer, check);
    Stripes stripes;
    for (const Parameter& parameter : buffer.parameters) {
      stripes.length = divide_up(element_count(parameter.shape), ranks_);
      add_parameter(parameter, parts, state, stripes);
      stripes.offset += stripes.length;
    }
  }

  PerRank flat_masters(std::string_view key) const {
    return saved_.at(key).map([&](Value list) {
      if (list.items().size() != buffers_.size()) {
        fail_mixed({}, fmt::format("this file has {} of master weights, but the model file describes {}",
                                   counted(list.items().size(), "flat buffer"), buffers_.size()));
      }
      return list;
    });
  }

  /// The number of ranks among which a group is partitioned: all of them, unless it holds experts.
  std::int64_t partition_count(std::size_t group) const {
    const auto count_in = [group](Value saved) {
      return saved.at("partition_count").is_sequence() ? saved.at("partition_count").at(group)
                                                       : saved.at("partition_count");
    };
    const PerRank counts = saved_.map(count_in);
    const std::int64_t count = counts.values.front().as_integer();
    for (std::size_t rank = 0; rank < counts.values.size(); ++rank) {
      const bool fits =
          count == ranks_ || (!stage_.files.experts.empty() && count > 0 && ranks_ % count == 0);
      if (!fits || counts.values[rank].as_integer() != count) {
        fail_mixed(file_names_[rank],
                   fmt::format("this file is one of {} partitions, but the run had {} ranks",
                               counts.values[rank].as_integer(), ranks_));
      }
    }
    return count;
  }

  Group& add_group(const PerRank& optimizers, std::size_t index) {
    Group& group = trained_.groups.emplace_back();
    const PerRank& holders = optimizers.values.front().is_sequence() ? saved_ : optimizers;
    if (holders.values.front().get("param_groups").is_none()) return group;
    const PerRank settings = holders.at("param_groups").at(index);
    require_same_settings(settings, /*must_rebuild=*/!stage_.options.skip_optimizer);
    group.settings = stage_.out.tree.copy(settings.values.front());
    return group;
  }

  std::optional<FlatState> state_of(const FlatBuffer& buffer,
                                    const std::function<void(const PerRank&)>& check) {
    require_same_entry(buffer.states, "step");
    if (!step_) step_ = step_of(buffer.states.values.front());
    if (stage_.options.skip_optimizer) return std::nullopt;
    return FlatState(buffer.states, check);
  }

  void add_parameter(const Parameter& parameter, const FlatParts& parts,
                     const std::optional<FlatState>& state, Stripes stripes) {
    in_tensor(parameter.name, [&] {
      trained_.masters.push_back({parameter.name, stage_.tag.is_salvaging()
                                                      ? striped_or_lost(parts, stripes, parameter.shape)
                                                      : striped(parts, stripes, parameter.shape)});
      trained_.groups.back().slots.push_back(
          {parameter.name, state ? state->share(stage_.out.tree, stripes, parameter.shape) : Value()});
    });
  }

  const Stage& stage_;
  bool data_first_;
  std::int64_t ranks_;
  Agreement agreement_;
  std::vector<Checkpoint> opened_;
  Names file_names_;
  Names losses_;
  PerRank saved_;
  std::vector<Parameters> buffers_;
  std::optional<std::int64_t> step_;
  Trained trained_;
};

}  // namespace

Trained read_partitions(const Stage& stage) {
  try {
    return PartitionReader(stage, is_true(stage.saved("ds_config").get("use_data_before_expert_parallelism")))
        .read();
  } catch (const Error& error) {
    // Without the config, only a comparison with the experts' stored weights shows how the ranks were
    // grouped.
    Trained trained;
    if (error.kind() != ErrorKind::corrupt || stage.has_config() || stage.files.experts.empty() ||
        !damage_in([&] { trained = PartitionReader(stage, /*data_first=*/true).read(); }).empty())
      throw;
    return trained;
  }
}

}  // namespace ckpt::deepspeed
