#include "engine/group.hpp"

#include <ATen/Functions.h>
#include <sched.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/comm.hpp>

#include "engine/store.hpp"

namespace trainer {

Group::Group(const Rendezvous& rendezvous) : rank_(rendezvous.rank), size_(rendezvous.size) {
  const StorePtr store = connect_store(rendezvous);
  team_ = team_on(store, rendezvous);
  if (size_ == 1) return;
  // Under this policy, a thread that wakes does not preempt the running one. With Gloo's threads on as few
  // cores as there are ranks, that halved a small model's step time.
  const sched_param no_priority{};
  if (::sched_getscheduler(0) == SCHED_OTHER) ::sched_setscheduler(0, SCHED_BATCH, &no_priority);

  using Gloo = c10d::ProcessGroupGloo;
  // The default follows GLOO_SOCKET_IFNAME or the host's name, as a job over several machines needs.
  const auto options = rendezvous.is_local ? Gloo::Options::create() : Gloo::Options::create_default();
  if (rendezvous.is_local) options->devices.push_back(Gloo::createDeviceForHostname(kLoopback));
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

at::Tensor Group::differentiable_mean(const at::Tensor& tensor, std::int64_t group_size) const {
  // Each group sums into a row of its own, so one all-reduce serves all groups.
  std::vector<at::Tensor> rows(static_cast<std::size_t>(size_ / group_size), at::zeros_like(tensor));
  rows[static_cast<std::size_t>(rank_ / group_size)] = tensor;
  const at::Tensor total = at::stack(rows);
  sum(total);
  if (total.requires_grad()) {
    total.register_hook([this](const at::Tensor& gradient) {
      at::Tensor summed = gradient.clone(at::MemoryFormat::Contiguous);
      sum(summed);
      return summed;
    });
  }
  return total[rank_ / group_size] / group_size;
}

void Group::broadcast(const std::vector<at::Tensor>& tensors) const {
  if (!process_group_ || tensors.empty()) return;
  constexpr std::size_t kBufferBytes = 8U << 20U;
  std::vector<at::Tensor> data;
  for (const at::Tensor& tensor : tensors) data.push_back(tensor.variable_data());
  c10d::broadcast_coalesced(process_group_, data, kBufferBytes);
}

void Group::broadcast(const std::vector<std::pair<at::Tensor, std::int64_t>>& tensors) const {
  if (!process_group_) return;
  std::vector<c10::intrusive_ptr<c10d::Work>> under_way;
  for (const auto& [tensor, source] : tensors) {
    std::vector<at::Tensor> data = {tensor.variable_data()};
    under_way.push_back(process_group_->broadcast(data, {.rootRank = source}));
  }
  for (const auto& work : under_way) work->wait();
}

void Group::all_gather(at::Tensor whole, at::Tensor own) const {
  if (process_group_) {
    process_group_->all_gather_single(whole, own)->wait();
  } else {
    whole.copy_(own);
  }
}

void Group::reduce_scatter(at::Tensor own, at::Tensor whole) const {
  if (process_group_) {
    process_group_->reduce_scatter_single(own, whole)->wait();
  } else {
    own.copy_(whole);
  }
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
