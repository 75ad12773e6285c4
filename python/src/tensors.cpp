// Moves elements between checkpoints and the memory of any framework, which Python passes as addresses.
#include "tensors.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/fail.hpp"
#include "interruptible.hpp"
#include "stream/read_into.hpp"
#include "stream/shared_checksums.hpp"
#include "stream/tiles.hpp"
#include "tensor/oversized.hpp"
#include "tensor/replicas.hpp"
#include "tensor/views.hpp"

namespace ckpt::python {
namespace {

using Tensors = std::vector<NamedTensor>;

class BorrowedMemory final : public ByteSource {
 public:
  explicit BorrowedMemory(std::span<const std::byte> bytes) : bytes_(bytes) {}
  [[nodiscard]] std::string name() const override { return {}; }
  [[nodiscard]] std::uint64_t size() const override { return bytes_.size(); }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(bytes_.subspan(offset, out.size()), out.begin());
  }

  std::span<const std::byte> bytes_;
};

/// Memory that only Python can read, such as a GPU's. The caller keeps `copy` alive.
class DeviceMemory final : public ByteSource {
 public:
  DeviceMemory(std::uint64_t size, nb::handle copy) : size_(size), copy_(copy) {}
  [[nodiscard]] std::string name() const override { return {}; }
  [[nodiscard]] std::uint64_t size() const override { return size_; }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    const nb::gil_scoped_acquire locked;
    copy_(offset, std::bit_cast<std::uintptr_t>(out.data()), out.size());
  }

  std::uint64_t size_;
  nb::handle copy_;
};

NamedTensor bytes_tensor(const SourcePtr& bytes) {
  return {{}, Tensor::from_source(DType::uint8, {static_cast<std::int64_t>(bytes->size())}, bytes)};
}

NamedTensor slice_of(const NamedTensor& named, const std::vector<std::array<std::int64_t, 3>>& ranges) {
  std::vector<Slice> slices;
  for (const auto& [first, count, step] : ranges) slices.push_back({first, count, step});
  return {named.name, in_tensor(named.name, [&] { return sliced(named.tensor, slices); })};
}

NamedTensor equal_to(const NamedTensor& named, const NamedTensor& other) {
  if (named.tensor.is_tied_to(other.tensor)) return named;
  const Error difference(
      ErrorKind::bad_request, {},
      fmt::format("the model ties it to \"{}\", but the checkpoint has different values for the two",
                  other.name));
  return {named.name, checked_against_copies(std::array{named.tensor, other.tensor}, difference)};
}

void with_executor(nb::handle progress, const std::function<void(Executor&)>& work) {
  run_interruptibly(
      [&](const RunOptions& run) {
        Executor executor(run);
        work(executor);
      },
      progress);
}

void read_tensors(const Tensors& tensors, const std::vector<std::uintptr_t>& addresses, nb::handle progress) {
  std::vector<std::byte*> pointers;
  for (std::size_t index = 0; index < tensors.size(); ++index)
    pointers.push_back(std::bit_cast<std::byte*>(addresses.at(index)));
  with_executor(progress, [&](Executor& executor) { read_into(executor, tensors, pointers); });
}

void read_and_discard(const Tensors& tensors, nb::handle progress) {
  with_executor(progress, [&](Executor& executor) {
    scan(executor, tensors, [](auto...) { return true; }, [](auto...) {});
  });
}

void verify_tensors(const Tensors& tensors) {
  with_executor(nb::none(), [&](Executor& executor) { verify_checksums(executor, tensors); });
}

nb::bytes checked_runs_of(const Tensors& tensors) {
  std::string message;
  with_executor(nb::none(),
                [&](Executor& /*executor*/) { message = checked_runs(checksummed_storages(tensors)); });
  return nb::bytes(message.data(), message.size());
}

void verify_own_share(const Tensors& tensors, const std::vector<nb::bytes>& runs, std::int64_t rank) {
  std::vector<std::string> messages;
  for (const nb::bytes& message : runs) messages.emplace_back(message.c_str(), message.size());
  with_executor(nb::none(), [&](Executor& executor) {
    verify_share(executor, checksummed_storages(tensors), std::move(messages), rank);
  });
}

}  // namespace

SourcePtr borrowed_memory(std::span<const std::byte> bytes) {
  return std::make_shared<BorrowedMemory>(bytes);
}

void bind_tensors(nb::module_& module) {
  nb::class_<NamedTensor>(module, "Tensor")
      .def_prop_ro("name", [](const NamedTensor& named) { return decoded(named.name); })
      .def_prop_ro("dtype", [](const NamedTensor& named) { return dtype_name(named.tensor.dtype()); })
      .def_prop_ro("shape",
                   [](const NamedTensor& named) { return nb::tuple(nb::cast(named.tensor.shape())); })
      .def_prop_ro("strides", [](const NamedTensor& named) { return named.tensor.strides(); })
      .def_prop_ro("nbytes", [](const NamedTensor& named) { return named.tensor.byte_size(); })
      .def_prop_ro("has_data", [](const NamedTensor& named) { return named.tensor.has_data(); })
      .def("require_readable",
           [](const NamedTensor& named) {
             in_tensor(named.name, [&] { require_not_oversized(named.tensor); });
           })
      .def("sliced", slice_of)
      .def("equal_to", equal_to);
  module.def("host_memory", [](std::uintptr_t address, std::size_t size) {
    return bytes_tensor(borrowed_memory({std::bit_cast<const std::byte*>(address), size}));
  });
  module.def(
      "device_memory",
      [](std::uint64_t size, nb::handle copy) {
        return bytes_tensor(std::make_shared<DeviceMemory>(size, copy));
      },
      nb::keep_alive<0, 2>());
  module.def("read", read_tensors, nb::arg(), nb::arg(), nb::arg().none());
  module.def("read_and_discard", read_and_discard, nb::arg(), nb::arg().none());
  module.def("verify", verify_tensors);
  module.def("checked_runs", checked_runs_of);
  module.def("verify_share", verify_own_share);
}

}  // namespace ckpt::python
