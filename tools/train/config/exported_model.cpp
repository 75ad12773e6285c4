#include "config/exported_model.hpp"

#include <algorithm>
#include <array>

#include "arguments.hpp"

namespace trainer {
namespace {

using ckpt::cli::usage_error;
using ckpt::pt2::Mode;

}  // namespace

bool is_name_of_targets(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>({"target", "targets", "label", "labels", "y"});
  return std::ranges::count(kNames, name) > 0;
}

ExportedModel::ExportedModel(const std::string& path)
    : program_(ckpt::pt2::read_program(ckpt::file_at(path))), traits_(ckpt::pt2::traits_of(program_)) {
  find_feeds();
  if (feeds_.empty()) usage_error("{}: the model takes no tensor with a batch dimension", name());
  if (!traits_.loss && !traits_.prediction)
    usage_error("{}: the model returns no floating-point tensor, so there is no loss to compute", name());
}

void ExportedModel::find_feeds() {
  for (const ckpt::pt2::Input& input : program_.inputs) {
    if (input.dimensions.empty() || input.example.numel() == 0) continue;
    if (!feeds_.empty() && input.example.shape().front() != example_batch_size()) continue;
    Feed feed{.name = input.name,
              .role = is_name_of_targets(input.name) ? Feed::Role::target : Feed::Role::other,
              .input = &input};
    if (feeds_.empty()) feed.role = Feed::Role::input;
    const auto twin = std::ranges::find_if(
        feeds_, [&](const Feed& earlier) { return earlier.input->example.is_tied_to(input.example); });
    if (twin != feeds_.end()) feed.twin = twin - feeds_.begin();
    feeds_.push_back(std::move(feed));
  }
  // A model that computes its own loss from two tensors must get the targets as the second.
  if (traits_.loss && feeds_.size() == 2 && feeds_.back().name.find("mask") == std::string::npos)
    feeds_.back().role = Feed::Role::target;
}

std::int64_t ExportedModel::example_batch_size() const {
  return feeds_.front().input->example.shape().front();
}

bool ExportedModel::takes_batch_of(std::int64_t samples) const {
  const auto fits = [samples](const Feed& feed) {
    const ckpt::pt2::Dimension& batch = feed.input->dimensions.front();
    return batch.least <= samples && samples <= batch.most;
  };
  return (traits_.ignores_batch_size && feeds_.size() == program_.inputs.size()) ||
         std::ranges::all_of(feeds_, fits);
}

void ExportedModel::require_batch_of(std::int64_t samples) const {
  if (takes_batch_of(samples)) return;
  usage_error(
      "{}: the graph was exported for batches of {}, but a batch has {} samples; choose the batch size and "
      "the number of samples so that every batch has {}, or export with dynamic_shapes=({{0: "
      "torch.export.Dim.DYNAMIC}},)",
      name(), example_batch_size(), samples, example_batch_size());
}

std::string ExportedModel::describe_mode() const {
  if (traits_.mode == Mode::either)
    return name() + " has no layer that depends on the mode, so it runs alike in train mode and eval mode";
  if (traits_.mode == Mode::eval)
    return name() + " was exported in eval mode, so it can evaluate but cannot train";
  if (!can_evaluate())
    return fmt::format(
        "{} was exported in train mode, and its calls of {} cannot be switched off, so it can train but "
        "cannot evaluate",
        name(), traits_.obstacle_to_evaluation);
  return name() +
         " was exported in train mode; to evaluate, its batch norm and dropout are switched to eval mode, "
         "but other code that tests self.training is not";
}

void ExportedModel::require_trainable() const {
  if (traits_.mode == Mode::eval) usage_error("{}; export model.train() instead", describe_mode());
}

void ExportedModel::require_evaluable() const {
  if (!can_evaluate()) usage_error("{}; export model.eval() instead", describe_mode());
}

std::string ExportedModel::obstacle_to_fsdp() const {
  if (traits_.changes_parameters) return "its forward pass writes to a parameter";
  for (const ckpt::pt2::Weight& weight : program_.weights) {
    if (weight.kind == ckpt::pt2::Weight::Kind::parameter && weight.tensor.shape().empty())
      return fmt::format("its parameter \"{}\" has no dimension to shard", weight.name);
  }
  return {};
}

}  // namespace trainer
