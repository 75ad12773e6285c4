#pragma once

#include <functional>
#include <memory>

#include "engine/models.hpp"
#include "engine/shards.hpp"

namespace trainer {

/// Distributes the forward and backward passes over replicas. This base class runs a single replica.
class Parallel {
 public:
  explicit Parallel(std::shared_ptr<Model> model) : model_(std::move(model)) {}
  virtual ~Parallel() = default;

  /// A training pass. `completes_step` is false while gradients are only being accumulated.
  [[nodiscard]] virtual Values forward(const Values& inputs, bool completes_step);
  /// Leaves the gradients of all replicas in the model.
  virtual void backward(const at::Tensor& loss);

 protected:
  [[nodiscard]] Model& model() const { return *model_; }

 private:
  std::shared_ptr<Model> model_;
};

/// `make_replica` gives a model of the same architecture.
[[nodiscard]] std::unique_ptr<Parallel> data_parallel(
    std::shared_ptr<Model> model, std::int64_t replicas,
    const std::function<std::shared_ptr<Model>()>& make_replica);

/// The model must already be the same on all ranks.
[[nodiscard]] std::unique_ptr<Parallel> distributed_data_parallel(std::shared_ptr<Model> model,
                                                                  const DistributedConfig& config,
                                                                  const Group& group);

[[nodiscard]] std::unique_ptr<Parallel> fully_sharded(std::shared_ptr<Model> model, Shards& shards,
                                                      const Request& request, const Group& group);

inline Values Parallel::forward(const Values& inputs, bool /*completes_step*/) {
  return model_->forward(inputs);
}

inline void Parallel::backward(const at::Tensor& loss) {
  loss.backward();
}

}  // namespace trainer
