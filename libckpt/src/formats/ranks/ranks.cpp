#include "formats/ranks/ranks.hpp"

#include <algorithm>
#include <ranges>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/hub.hpp"
#include "formats/ranks/distributed.hpp"
#include "formats/ranks/fairscale.hpp"
#include "formats/ranks/lost_partition.hpp"
#include "formats/ranks/merge.hpp"
#include "formats/ranks/partitioned_optimizer.hpp"
#include "formats/ranks/spread_optimizer.hpp"
#include "pytorch/globals.hpp"
#include "pytorch/optimizer_state.hpp"
#include "pytorch/roles.hpp"
#include "pytorch/slot_matching.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kModel = "model";
constexpr std::string_view kOptimizer = "optimizer";

/// A dict of RNG states has the form of a state dict too.
bool is_model(const Part& part) {
  return part.role == Role::module ||
         (part.role == Role::weights && std::ranges::any_of(part.value.dict(), [](const Dict::Entry& entry) {
            return entry.value.is(Kind::tensor) && entry.value.tensor().dtype() != DType::uint8;
          }));
}

std::vector<Part> find_models(Value root) {
  std::vector<Part> parts = find_parts(root);
  std::erase_if(parts, std::not_fn(is_model));
  return parts;
}

void require_no_flat_parameter(Value root) {
  for (const Part& part : find_parts(root)) {
    if (!part.is_state_dict()) continue;
    for (const std::string& key : keys_of(part.value)) {
      if (key.ends_with("_flat_param")) {
        unsupported(
            "\"{}\" is from FSDP's LOCAL_STATE_DICT, which records no parameter names or shapes; load it "
            "into the same FSDP model and save a SHARDED_STATE_DICT",
            key);
      }
      if (key.find("flat_param_") != std::string::npos) {
        unsupported(
            "\"{}\" is a shard of a flat parameter from FairScale's FSDP, but the file lacks the metadata "
            "that names the parameters in it; save local_metadata_dict() with the shards",
            key);
      }
    }
  }
}

/// Builds `{model, optimizer, ...}` from what the files hold.
class Result {
 public:
  Result(const OpenOptions& options, Checkpoint& out) : options_(options), out_(out) {
    out.root = out.tree.dict();
  }

  [[nodiscard]] bool has_model() const { return !model_source_.empty(); }
  [[nodiscard]] bool has_optimizer() const { return !optimizer_source_.empty(); }

  /// Returns false for a file that holds neither a model nor an optimizer.
  bool add_main(const std::string& source, Value root) {
    const std::vector<Part> models = find_models(root);
    const std::vector<Part> optimizers = find_parts(root, Role::optimizer);
    if (models.empty() && optimizers.empty()) return false;
    if (!models.empty()) claim(model_source_, source, "a model");
    if (!optimizers.empty()) claim(optimizer_source_, source, "an optimizer");
    const auto is_sole = [](const std::vector<Part>& parts, Value value) {
      return parts.size() == 1 && parts.front().value.identity() == value.identity();
    };
    if (is_sole(models, root) || is_sole(optimizers, root)) {
      out_.tree.set(out_.root, models.empty() ? kOptimizer : kModel, root);
      return true;
    }
    const Value metadata = fairscale_metadata(root);
    for (auto [key, value] : root.dict()) {
      if (!metadata.is_none() && value.identity() == metadata.identity()) continue;
      const bool was_emptied = options_.skip_optimizer && value.is(Kind::dict) && value.dict().empty();
      if (was_emptied) continue;
      if (is_sole(models, value) && !root.dict().contains(kModel)) key = out_.tree.string(kModel);
      if (is_sole(optimizers, value) && !root.dict().contains(kOptimizer)) key = out_.tree.string(kOptimizer);
      add_entry(source, key, value);
    }
    return true;
  }

  /// Adds schedulers and the like, except for entries that `weights_only=True` would refuse to load.
  void add_side(const std::string& source, Value root) {
    if (root.mapping() == nullptr || source.find("rng") != std::string::npos) {
      left_out_.push_back(source);
      return;
    }
    for (const auto& [key, value] : root.dict()) {
      if (refused_globals(value).empty()) {
        add_entry(source, key, value);
      } else {
        left_out_.push_back(fmt::format("\"{}\" of {}", key_text(key), source));
      }
    }
  }

  void leave_out(const std::string& name) { left_out_.push_back(name); }

  void finish() {
    if (!has_model() && !has_optimizer())
      corrupt("the folder is not a checkpoint: its numbered files hold neither a model nor an optimizer");
    if (!left_out_.empty()) out_.note("left out " + list_some(left_out_, 8));
  }

 private:
  static void claim(std::string& owner, const std::string& source, std::string_view what) {
    if (!owner.empty())
      bad_request("both {} and {} hold {}; put each checkpoint's files in a separate folder", owner, source,
                  what);
    owner = source;
  }

  void add_entry(const std::string& source, Value key, Value value) {
    const Value* known = out_.root.dict().find(key);
    if (known == nullptr) {
      out_.root.dict().set(key, value);
    } else if (known->is(Kind::integer) && value.is(Kind::integer) &&
               known->as_integer() != value.as_integer()) {
      fail_mixed(source, fmt::format("\"{}\" is {} here, but the folder's other files have {}", key_text(key),
                                     repr(value), repr(*known)));
    } else if (!find_parts(value).empty()) {
      unsupported(
          "{} and another file both have weights or optimizer state under the key \"{}\", so they cannot be "
          "merged",
          source, key_text(key));
    } else if (repr(*known) != repr(value)) {
      left_out_.push_back(fmt::format("\"{}\" of {}", key_text(key), source));
    }
  }

  const OpenOptions& options_;
  Checkpoint& out_;
  std::string model_source_;
  std::string optimizer_source_;
  Names left_out_;
};

void add_unnumbered_files(const Folder& folder, const std::vector<Family>& families,
                          const OpenOptions& options, Result& result, Checkpoint& out) {
  std::set<std::string_view> numbered;
  for (const Family& family : families) {
    for (const auto& [rank, name] : family.files) numbered.insert(name);
  }
  const bool needs_model = !result.has_model();
  const bool is_model_named = std::ranges::any_of(folder.listing.files, [&](const std::string& name) {
    return !numbered.contains(name) && has_checkpoint_extension(name) && is_named_for_model(name);
  });
  const bool needs_optimizer = !result.has_optimizer() && !options.skip_optimizer;
  for (const std::string& name : folder.listing.files) {
    if (numbered.contains(name) || !has_checkpoint_extension(name)) continue;
    if (!is_named_for_model(name) && !is_named_for_optimizer(name) &&
        !looks_like_checkpoint(*folder.directory, name))
      continue;
    const bool wanted = is_named_for_optimizer(name)
                            ? needs_optimizer
                            : needs_model && (is_named_for_model(name) || !is_model_named);
    if (!wanted || !result.add_main(name, out.tree.copy(folder.read(name).root))) result.leave_out(name);
  }
}

/// A missing last rank of ZeroRedundancyOptimizer looks just like frozen layers: some parameters have no
/// slot.
void doubt_unless_all_parameters_are_listed(Value optimizer, Value weights, std::int64_t ranks,
                                            const OpenOptions& options, Checkpoint& out) {
  if (options.parameters) return;  // their number has been compared with the files
  std::size_t slots = 0;
  bool is_named = true;
  for (const Value group : optimizer.at("param_groups").items()) {
    slots += group.at("params").items().size();
    const Value names = group.get("param_names");
    is_named = is_named && names.is_sequence() && names.items().size() == group.at("params").items().size();
  }
  const std::size_t candidates = parameter_candidates(weights).size();
  if (is_named || (!weights.is_none() && slots >= candidates)) return;
  doubt_last_rank(out, options, ranks,
                  weights.is_none() ? "no model was saved to compare the optimizer's parameters with"
                                    : fmt::format("the optimizer lists only {} of the model's {} tensors",
                                                  slots, candidates));
}

/// For files that seem to repeat each other. Nothing proves that a lost one held no more than the others.
void mark_ranks_lost(const Merged& family, Checkpoint& out) {
  for (std::size_t rank = 0; rank < family.losses.size(); ++rank) {
    if (family.losses[rank].empty()) continue;
    report_loss(out, fmt::format("rank_{}", rank),
                family.losses[rank] + ", so anything that only this rank saved is lost");
  }
}

class OptimizerJoiner {
 public:
  OptimizerJoiner(const std::vector<Merged>& merged, const std::optional<PartitionRecord>& record,
                  const OpenOptions& options, Checkpoint& out)
      : merged_(merged),
        record_(record),
        options_(options),
        out_(out),
        is_count_recorded_(std::ranges::any_of(merged, &Merged::world_size_recorded)) {
    for (const Merged& family : merged | std::views::reverse) {
      if (!family.fairscale_weights.empty()) sliced_ = &family;
      if (!family.distribution.empty()) distribution_ = family.distribution;
    }
    if (const std::vector<Part> models = find_models(out.root); models.size() == 1)
      weights_ = state_dict_of(out.tree, models.front());
  }

  /// Returns what sharded the files, if anything did.
  std::string run() {
    std::string layout = sliced_ != nullptr ? "FairScale FSDP" : distribution_;
    std::size_t joined = 0;
    for (const Merged& family : merged_) {
      const std::size_t joined_before = joined;
      for (const LocalOptimizer& optimizer : family.optimizers) {
        if (is_whole(family, optimizer)) {
          keep_whole(family, optimizer);
          continue;
        }
        layout = join(family, optimizer);
        ++joined;
      }
      if (joined == joined_before && family.fairscale_weights.empty()) mark_ranks_lost(family, out_);
    }
    if (joined > 1) out_.provenance->parameter_names.clear();
    return layout;
  }

 private:
  [[nodiscard]] bool is_whole(const Merged& family, const LocalOptimizer& optimizer) const {
    if (sliced_ != nullptr || record_) return false;
    return has_losses(family.losses) ? is_replicated_on_survivors(family, optimizer, weights_, options_)
                                     : is_replicated({optimizer.by_rank, family.files}, weights_);
  }

  void keep_whole(const Merged& family, const LocalOptimizer& optimizer) {
    if (family.files.size() == 1 && !is_count_recorded_)
      doubt_unless_all_parameters_are_listed(optimizer.place, weights_, 1, options_, out_);
    mend_from_replicas(optimizer);
  }

  /// Returns what sharded the optimizer's state.
  std::string join(const Merged& family, const LocalOptimizer& optimizer) {
    const PerRank by_rank{optimizer.by_rank, family.files};
    const bool is_damaged = has_losses(family.losses);
    if (sliced_ != nullptr) {
      join_fairscale_optimizer(fairscale_metadata(sliced_->root), sliced_->fairscale_weights.front(), by_rank,
                               optimizer.place, options_, out_);
      return "FairScale FSDP";
    }
    if (record_ && !is_damaged) {
      join_recorded_partition(by_rank, weights_, optimizer.place, *record_, out_);
      return record_->order == PartitionOrder::largest_first ? "ZeroRedundancyOptimizer" : "OSS";
    }
    if (!distribution_.empty()) {
      ambiguous({{Action::weights_only, "to skip the optimizer state"}},
                "each of the files {} has its own optimizer state, and does not say which elements of the "
                "parameters it covers; save the state that get_optimizer_state_dict() returns, which "
                "records that",
                family.name);
    }
    if (is_damaged) {
      join_surviving_partitions(family, optimizer, weights_, record_, options_, out_);
    } else if (join_spread_optimizer(by_rank, weights_, optimizer.place, out_)) {
      return "optimizer state spread over the ranks";
    } else {
      join_partitioned_optimizer(by_rank, weights_, optimizer.place, options_, out_);
      if (!is_count_recorded_)
        doubt_unless_all_parameters_are_listed(optimizer.place, weights_, std::ssize(by_rank.values),
                                               options_, out_);
    }
    return "ZeroRedundancyOptimizer or OSS";
  }

  const std::vector<Merged>& merged_;
  const std::optional<PartitionRecord>& record_;
  const OpenOptions& options_;
  Checkpoint& out_;
  bool is_count_recorded_;
  const Merged* sliced_ = nullptr;  // the first family with FairScale's slices
  std::string distribution_;
  Value weights_;
};

}  // namespace

bool holds_one_ranks_parts(Value root) {
  bool found = !fairscale_metadata(root).is_none();
  walk(root, [&](const Visit& at) {
    found = found || is_distributed(at.value) ||
            (at.value.is(Kind::tensor) && at.label.find("flat_param") != std::string_view::npos);
    return !found && !at.value.is(Kind::tensor);
  });
  return found;
}

void doubt_if_unread_rank_is_missing(Checkpoint& checkpoint, const OpenOptions& options) {
  if (!checkpoint.provenance->is_optimizer_left_out || !checkpoint.provenance->is_world_size_counted) return;
  const Folder folder(checkpoint.provenance->folder);
  std::size_t slots = 0;
  for (const Family& family : find_families(folder)) {
    for (const auto& [rank, name] : family.files) {
      const Checkpoint file = folder.read(name);
      for (const Part& part : find_parts(file.root, Role::optimizer)) {
        if (is_optimizer_state(part.value)) slots += slot_names(read_groups(part.value)).size();
      }
    }
  }
  const std::vector<Part> models = find_parts(checkpoint.root, Role::weights);
  if (models.size() == 1 && slots >= parameter_candidates(models.front().value).size()) return;
  doubt_last_rank(checkpoint, options, checkpoint.origin.world_size.value_or(1),
                  "the optimizer state does not show that all ranks are present");
}

std::vector<std::string> rank_file_members(const Folder& folder) {
  Names names;
  for (const Family& family : find_families(folder))
    std::ranges::copy(family.files | std::views::values, std::back_inserter(names));
  return names;
}

bool has_rank_files(const Folder& folder) {
  const std::vector<Family> families = find_families(folder);
  // The training scripts of diffusers keep the models in folders of their own, beside each rank's RNG state.
  const auto is_rng_state = [](const Family& family) {
    return family.before_rank.starts_with("random_states") || family.before_rank.starts_with("rng_state");
  };
  const auto holds_model = [&](const std::string& name) {
    const std::optional<Folder> inner = folder.try_folder(name);
    return inner && is_hub_folder(*inner);
  };
  return !families.empty() && (!std::ranges::all_of(families, is_rng_state) ||
                               std::ranges::none_of(folder.listing.folders, holds_model));
}

bool has_epochs_for_ranks(const Folder& folder) {
  constexpr auto kLatest =
      std::to_array<std::string_view>({"last.", "latest.", "checkpoint.", "model_best."});
  const bool has_latest = std::ranges::any_of(folder.listing.files, [&](const std::string& name) {
    return std::ranges::any_of(kLatest, [&](std::string_view start) { return name.starts_with(start); });
  });
  const auto is_named_for_its_epoch = [&](const RankFiles::value_type& file) {
    Checkpoint saved;
    if (!damage_in([&] { saved = folder.read(file.second); }).empty()) return false;
    const Value epoch = saved.root.get("epoch");
    return epoch.is(Kind::integer) &&
           (epoch.as_integer() == file.first || epoch.as_integer() == file.first + 1);
  };
  const std::vector<Family> families = find_families(folder);
  return !families.empty() && std::ranges::all_of(families, [&](const Family& family) {
    constexpr auto kRankWords = std::to_array<std::string_view>({"rank", "shard"});
    if (family.named_count || mentions(family.before_rank, kRankWords) ||
        is_named_for_optimizer(family.before_rank))
      return false;
    return has_latest || (family.files.size() > 1 && is_named_for_its_epoch(*family.files.begin()) &&
                          is_named_for_its_epoch(*family.files.rbegin()));
  });
}

bool has_optimizer_rank_files(const Folder& folder) {
  return std::ranges::any_of(find_families(folder), is_named_for_optimizer, &Family::before_rank);
}

void read_rank_files(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  std::vector<Family> families = find_families(folder);
  std::ranges::stable_partition(families, std::not_fn(is_named_for_optimizer), &Family::before_rank);
  const std::int64_t ranks = std::max(std::ranges::max(families, {}, &Family::count).count(),
                                      folder.is_salvaging() ? options.world_size.value_or(0) : 0);

  Names needed;
  for (const Family& family : families) {
    if (!options.skip_optimizer || !is_named_for_optimizer(family.before_rank))
      std::ranges::copy(family.files | std::views::values, std::back_inserter(needed));
  }
  folder.announce(needed);

  Result result(options, out);
  std::vector<Merged> merged;
  std::vector<std::size_t> sides;
  for (const Family& family : families) {
    if (options.skip_optimizer && is_named_for_optimizer(family.before_rank)) continue;
    const Merged& one =
        merged.emplace_back(merge_family(folder, family, family.named_count.value_or(ranks), options, out));
    if (!one.fairscale_weights.empty())
      join_fairscale_weights(one.root, {one.fairscale_weights, one.files}, out);
    require_no_flat_parameter(one.root);
    if (!result.add_main(one.name, one.root)) sides.push_back(merged.size() - 1);
  }
  add_unnumbered_files(folder, families, options, result, out);
  for (const std::size_t side : sides) result.add_side(merged[side].name, merged[side].root);
  result.finish();

  out.origin.format = Format::rank_files;
  std::optional<PartitionRecord> record;
  if (folder.has_file(kPartitionFile))
    record = read_partition_file(*folder.directory->file(std::string(kPartitionFile)));
  const std::string kind = OptimizerJoiner(merged, record, options, out).run();
  out.origin.layout = kind.empty() ? "one file per rank" : fmt::format("one file per rank ({})", kind);
  for (const Part& part : find_parts(out.root, Role::optimizer)) {
    if (is_optimizer_state(part.value)) separate_step_counts(out.tree, part.value);
  }
  out.origin.world_size = ranks;
  out.provenance->is_world_size_counted =
      !record && std::ranges::none_of(merged, &Merged::world_size_recorded);
}

}  // namespace ckpt
