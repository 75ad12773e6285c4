#include "engine/group.hpp"

#include <ATen/Functions.h>
#include <sched.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <torch/csrc/distributed/c10d/comm.hpp>

namespace trainer {

Group::Group(const Rendezvous& rendezvous) : rank_(rendezvous.rank), size_(rendezvous.size) {
  if (size_ == 1) return;
  // Under this policy a thread that wakes does not push the running one off its core. With Gloo's threads on
  // as few cores as there are ranks, that halved a small model's step.
  const sched_param no_priority{};
  if (::sched_getscheduler(0) == SCHED_OTHER) ::sched_setscheduler(0, SCHED_BATCH, &no_priority);

  const c10d::TCPStoreOptions store_options{
      .port = rendezvous.port,
      .isServer = rendezvous.serves_store,
      .waitWorkers = false,
      .masterListenFd = rendezvous.serves_store ? rendezvous.listener : std::nullopt};
  const auto store = c10::make_intrusive<c10d::PrefixStore>(
      "ckpt/" + rendezvous.attempt, c10::make_intrusive<c10d::TCPStore>(rendezvous.host, store_options));

  using Gloo = c10d::ProcessGroupGloo;
  // The default follows GLOO_SOCKET_IFNAME or the host's name, as a job over several machines needs.
  const auto options = rendezvous.listener ? Gloo::Options::create() : Gloo::Options::create_default();
  if (rendezvous.listener) options->devices.push_back(Gloo::createDeviceForHostname(rendezvous.host));
  const c10::intrusive_ptr<c10d::Backend> backend =
      c10::make_intrusive<Gloo>(store, rendezvous.rank, rendezvous.size, options);
  process_group_ = c10::make_intrusive<c10d::ProcessGroup>(store, rendezvous.rank, rendezvous.size);
  process_group_->setDefaultBackend(c10d::ProcessGroup::BackendType::GLOO);
  process_group_->setBackend(c10::DeviceType::CPU, c10d::ProcessGroup::BackendType::GLOO, backend);
}

void Group::sum(const at::Tensor& tensor) const {
  if (!process_group_) return;
  std::vector<at::Tensor> tensors = {tensor.variable_data()};
  process_group_->allreduce(tensors)->wait();
}

at::Tensor Group::differentiable_mean(const at::Tensor& tensor) const {
  const at::Tensor total = tensor.clone();
  sum(total);
  if (total.requires_grad()) {
    total.register_hook([this](const at::Tensor& gradient) {
      at::Tensor summed = gradient.clone(at::MemoryFormat::Contiguous);
      sum(summed);
      return summed;
    });
  }
  return total / size_;
}

void Group::broadcast(const std::vector<at::Tensor>& tensors) const {
  if (!process_group_ || tensors.empty()) return;
  constexpr std::size_t kBufferBytes = 250U << 20U;
  std::vector<at::Tensor> data;
  for (const at::Tensor& tensor : tensors) data.push_back(tensor.variable_data());
  c10d::broadcast_coalesced(process_group_, data, kBufferBytes);
}

at::Tensor Group::stack(const at::Tensor& tensor) const {
  std::vector<std::int64_t> shape = tensor.sizes().vec();
  shape.insert(shape.begin(), size_);
  at::Tensor all = at::zeros(shape, tensor.options());
  all[rank_].copy_(tensor);
  sum(all);
  return all;
}

void Group::barrier() const {
  sum(at::zeros({1}));
}

}  // namespace trainer
