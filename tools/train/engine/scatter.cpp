#include "engine/scatter.hpp"

#include <algorithm>
#include <future>

#include <ATen/Functions.h>
#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>

namespace trainer {
namespace {

using c10::IValue;

bool is_container(const IValue& value) {
  return value.isTuple() || value.isList() || value.isGenericDict();
}

std::vector<IValue> items_of(const IValue& container) {
  if (container.isTuple()) return container.toTupleRef().elements().vec();
  if (container.isList()) return container.toListRef().vec();
  std::vector<IValue> items;
  for (const auto& entry : container.toGenericDict()) items.push_back(entry.value());
  return items;
}

/// A container like `model`, with other items.
IValue with_items(const IValue& model, std::vector<IValue> items) {
  if (model.isTuple()) return c10::ivalue::Tuple::create(std::move(items));
  if (model.isList()) {
    c10::impl::GenericList list(c10::AnyType::get());
    for (IValue& item : items) list.push_back(std::move(item));
    return list;
  }
  c10::impl::GenericDict dict(model.toGenericDict().keyType(), c10::AnyType::get());
  auto item = items.begin();
  for (const auto& entry : model.toGenericDict()) dict.insert(entry.key(), *item++);
  return dict;
}

}  // namespace

std::vector<IValue> scatter(const IValue& value, std::int64_t replicas) {
  const auto count = static_cast<std::size_t>(replicas);
  if (value.isTensor() && value.toTensor().dim() > 0) {
    const std::vector<at::Tensor> pieces = value.toTensor().chunk(replicas);
    return {pieces.begin(), pieces.end()};
  }
  if (!is_container(value)) return std::vector(count, value);
  std::vector<std::vector<IValue>> items(count);
  for (const IValue& item : items_of(value)) {
    const std::vector<IValue> pieces = scatter(item, replicas);
    items.resize(std::min(items.size(), pieces.size()));
    for (std::size_t replica = 0; replica < items.size(); ++replica)
      items[replica].push_back(pieces[replica]);
  }
  std::vector<IValue> pieces;
  for (std::vector<IValue>& own : items) pieces.push_back(with_items(value, std::move(own)));
  return pieces;
}

IValue gather(const std::vector<IValue>& pieces) {
  const IValue& first = pieces.front();
  if (first.isNone()) return {};
  if (!is_container(first)) {
    std::vector<at::Tensor> tensors;
    for (const IValue& piece : pieces) {
      tensors.push_back(at::atleast_1d(
          piece.isTensor() ? piece.toTensor()
                           : at::scalar_tensor(piece.toScalar(), piece.isInt() ? at::kLong : at::kFloat)));
    }
    return at::cat(tensors);
  }
  std::vector<std::vector<IValue>> columns(items_of(first).size());
  for (const IValue& piece : pieces) {
    const std::vector<IValue> items = items_of(piece);
    TORCH_CHECK(items.size() == columns.size(), "the replicas returned containers of different sizes");
    for (std::size_t index = 0; index < items.size(); ++index) columns[index].push_back(items[index]);
  }
  std::vector<IValue> items;
  std::ranges::transform(columns, std::back_inserter(items), gather);
  return with_items(first, std::move(items));
}

IValue apply_in_parallel(const IValue& input, std::int64_t replicas, const ReplicaCall& call) {
  const std::vector<IValue> pieces = scatter(input, replicas);
  const at::ThreadLocalState state;  // gradient mode and autocast
  std::vector<std::future<IValue>> others;
  for (std::size_t replica = 1; replica < pieces.size(); ++replica) {
    others.push_back(std::async(std::launch::async, [&, replica] {
      at::init_num_threads();
      const at::ThreadLocalStateGuard guard(state);
      return call(replica, pieces[replica]);
    }));
  }
  std::vector<IValue> results = {call(0, pieces.front())};
  for (std::future<IValue>& other : others) results.push_back(other.get());
  return gather(results);
}

}  // namespace trainer
