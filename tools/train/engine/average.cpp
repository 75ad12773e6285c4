#include "engine/average.hpp"

#include <unordered_set>

#include "ckpt/torch.hpp"

namespace trainer {

void update_average(Model& average, const Model& model, double decay, bool with_buffers) {
  const std::vector<ckpt::torch::NamedTorchTensor> current = ckpt::torch::named_weights(model);
  const auto buffers = model.named_buffers();
  std::unordered_set<const void*> done;  // tied weights move once
  for (std::size_t index = 0; const auto& [name, tensor] : ckpt::torch::named_weights(average)) {
    const at::Tensor value = current[index++].tensor.detach();
    if (!done.insert(tensor.unsafeGetTensorImpl()).second) continue;
    if (decay > 0 && tensor.is_floating_point() && (with_buffers || !buffers.contains(name))) {
      tensor.detach().mul_(decay).add_(value, 1 - decay);
    } else {
      tensor.detach().copy_(value);
    }
  }
}

}  // namespace trainer
