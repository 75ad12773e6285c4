#include "engine/precise_bn.hpp"

namespace trainer {

std::vector<std::string> recompute_batch_norm(Model& model, std::int64_t batches,
                                              const std::function<void(std::int64_t)>& forward) {
  const at::NoGradGuard no_grad;
  model.train();
  model.normalizer.start_averaging();
  for (std::int64_t index = 0; index < batches; ++index) forward(index);
  const Normalizer::BatchCounts counts = model.normalizer.stop_averaging();

  std::vector<std::string> names;
  const auto buffers = model.named_buffers();
  for (const auto& buffer : buffers) {
    const auto count = counts.find(buffer.value().unsafeGetTensorImpl());
    if (count == counts.end()) continue;
    const std::string layer = buffer.key().substr(0, buffer.key().rfind('.') + 1);
    names.insert(names.end(), {buffer.key(), layer + "running_var"});
    if (const at::Tensor* counter = buffers.find(layer + "num_batches_tracked")) {
      counter->fill_(count->second);
      names.push_back(layer + "num_batches_tracked");
    }
  }
  return names;
}

}  // namespace trainer
