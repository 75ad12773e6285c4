#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/pt2/traits.hpp"

namespace trainer {

/// One tensor that a batch must hand to the model.
struct Feed {
  enum class Role : std::uint8_t { input, target, other };

  std::string name;
  Role role = Role::input;
  /// Its description in the graph. Null for a built-in model.
  const ckpt::pt2::Input* input = nullptr;
  /// An earlier feed for which the example inputs had the very same tensor, as in `labels=input_ids`. The
  /// graph then reads only one of the two.
  std::optional<std::size_t> twin;
};

/// The user's model, from the .pt2 archive that `--model` names.
class ExportedModel {
 public:
  /// Throws if the graph is not allowed to run, or has no batch to take or nothing to return.
  explicit ExportedModel(const std::string& path);
  ExportedModel(const ExportedModel&) = delete;
  ExportedModel& operator=(const ExportedModel&) = delete;

  [[nodiscard]] const std::string& name() const { return program_.file_name; }
  [[nodiscard]] const ckpt::pt2::Program& program() const { return program_; }
  [[nodiscard]] const ckpt::pt2::Traits& traits() const { return traits_; }
  /// The inputs that have one row for each sample. Any other input keeps the value of its example.
  [[nodiscard]] const std::vector<Feed>& feeds() const { return feeds_; }

  [[nodiscard]] std::int64_t example_batch_size() const;
  [[nodiscard]] bool takes_batch_of(std::int64_t samples) const;
  void require_batch_of(std::int64_t samples) const;

  /// A sentence on the mode that the graph was exported in, and on what that rules out.
  [[nodiscard]] std::string describe_mode() const;
  void require_trainable() const;
  [[nodiscard]] bool can_evaluate() const { return traits_.obstacle_to_evaluation.empty(); }
  void require_evaluable() const;
  /// Empty if the model can be trained under FSDP.
  [[nodiscard]] std::string obstacle_to_fsdp() const;

 private:
  void find_feeds();

  ckpt::pt2::Program program_;
  ckpt::pt2::Traits traits_;
  std::vector<Feed> feeds_;
};

using ExportedModelPtr = std::shared_ptr<const ExportedModel>;

/// Whether datasets and models commonly use this name for the targets.
[[nodiscard]] bool is_name_of_targets(std::string_view name);

}  // namespace trainer
