#pragma once

// The input and the result of the readers of DeepSpeed's optimizer layouts.

#include <cstdint>
#include <string>
#include <vector>

#include "formats/deepspeed/files.hpp"
#include "formats/lost_ranks.hpp"
#include "pytorch/optimizer_state.hpp"

namespace ckpt::deepspeed {

/// One pipeline stage; without a pipeline, the whole model.
struct Stage {
  const Folder& tag;
  const Files& files;
  const OpenOptions& options;
  Checkpoint& out;
  Value weights;  ///< The whole model as stored, in `out`.
  std::int64_t number;
  Checkpoint model_file;

  [[nodiscard]] Value saved(std::string_view key) const { return model_file.root.get(key); }
  /// False if DeepSpeed was given a config file and saved only its path. Its options are then unknown.
  [[nodiscard]] bool has_config() const { return saved("ds_config").mapping() != nullptr; }
  /// An entry of the config's `zero_optimization`, if the user wrote it.
  [[nodiscard]] Value zero_setting(std::string_view key) const {
    return saved("ds_config").get("zero_optimization").get(key);
  }

  /// The number of ranks among which parameters are partitioned.
  [[nodiscard]] std::int64_t ranks() const;
  /// This stage's files among `all`, which are the "model" or the "optim" files.
  [[nodiscard]] SavedRanks saved_ranks(const std::map<std::int64_t, RankFiles>& all,
                                       std::string_view kind) const;
};

/// What an optimizer's files hold.
struct Trained {
  std::string layout;
  std::vector<NamedTensor> masters;
  Groups groups;
  Value loss_scaler;            ///< In `out`; None unless fp16 ran with a dynamic scale.
  std::int64_t zero_stage = 0;  ///< 0 where the files do not say.
  /// Whether the groups list their parameters as the training script did.
  bool is_order_known = true;
};

/// The counters of a dynamic loss scale as a plain dict, from the saved optimizer that has them; or None.
[[nodiscard]] Value read_loss_scaler(Value optimizer, Tree& tree);

struct Parameter {
  std::string name;
  Shape shape;
};
using Parameters = std::vector<Parameter>;

/// From a dict of shapes by name.
[[nodiscard]] Parameters parameters_from(Value shapes);
/// `param_shapes`: the parameters of each flat buffer.
[[nodiscard]] std::vector<Parameters> flat_buffers_from(Value param_shapes);

/// For each of stage 3's groups, the flat buffers that it was split into. Throws unless each is used once.
[[nodiscard]] std::vector<std::vector<std::size_t>> buffers_by_group(Value param_groups, std::size_t buffers);

/// ZeRO stages 1 to 3 and BF16_Optimizer.
[[nodiscard]] Trained read_partitions(const Stage& stage);
[[nodiscard]] Trained read_universal(const Stage& stage);
/// Stage 0. No names are stored, so they are worked out for all pipeline stages together.
[[nodiscard]] Trained read_unsharded(const std::vector<Stage>& stages);

/// Merges a pipeline stage into `whole`, group by group. A parameter that stages share counts once.
void append(Trained& whole, Trained stage);

}  // namespace ckpt::deepspeed
