// Each trainer wraps the keys of its averaged weights in its own way. This pairs them with the model's.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "ckpt/roles.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// Maps the keys of a copy of the weights, such as an EMA, to the keys of its model.
class CopyNames {
 public:
  /// A key in three parts, as in "state." + "norm.weight" + ".ema_params.decay_0p999".
  struct Split {
    std::string_view lead;
    std::string_view name;
    std::string_view tail;
  };

  /// Pairs the copy with the model among `parts` that fits it best: by names and shapes, and then by what the
  /// two are called. There are several results if that leaves a tie, and one without a model if none fits.
  [[nodiscard]] static std::vector<CopyNames> best_fits(const Part& copy, std::span<const Part> parts);

  /// Null if no model fits.
  [[nodiscard]] const Part* model() const { return model_; }
  /// The prefix that the model's keys have after their wrappers and the copy's keys lack, such as Lightning's
  /// "model.".
  [[nodiscard]] const std::string& model_prefix() const { return model_prefix_; }

  /// Nullopt for the copy's own bookkeeping, such as the counter of an AveragedModel.
  [[nodiscard]] std::optional<Split> split(std::string_view key) const;
  /// Whether the key belongs to ema-pytorch's `online_model`, its second, unaveraged copy of the model.
  [[nodiscard]] bool is_online(std::string_view key) const {
    return !online_lead_.empty() && key.starts_with(online_lead_);
  }
  /// The model's key for the same weight, or null if the model has none.
  [[nodiscard]] const std::string* key_in_model(std::string_view key) const;

 private:
  explicit CopyNames(const Names& keys);
  [[nodiscard]] std::vector<CopyNames> fits_to(Value copy, const Part& model) const;

  std::string lead_;
  std::string online_lead_;
  bool has_tails_ = false;
  const Part* model_ = nullptr;
  std::string model_prefix_;
  std::shared_ptr<const std::unordered_map<std::string, std::string>> model_keys_;  // by their bare names
  std::size_t paired_ = 0;  // entries that the model has in the same shape
};

}  // namespace ckpt
