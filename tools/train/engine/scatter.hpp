// DataParallel's rules for cutting arguments up and putting results together. One replica is no special case.
#pragma once

#include <functional>
#include <vector>

#include <ATen/core/ivalue.h>

namespace trainer {

/// Cuts each tensor into pieces of ceil(rows / replicas) rows, which are views: nothing is copied on the way.
/// Descends into tuples, lists and dicts, and repeats other values. There are fewer pieces than replicas if
/// the rows run out.
[[nodiscard]] std::vector<c10::IValue> scatter(const c10::IValue& value, std::int64_t replicas);

/// Joins tensors along their first dimension, keeping containers and None. Numbers and tensors of no
/// dimensions give a vector with one element for each replica.
[[nodiscard]] c10::IValue gather(const std::vector<c10::IValue>& pieces);

using ReplicaCall = std::function<c10::IValue(std::size_t replica, const c10::IValue& piece)>;

/// Scatters, calls each replica that has a piece on a thread of its own, and gathers.
[[nodiscard]] c10::IValue apply_in_parallel(const c10::IValue& input, std::int64_t replicas,
                                            const ReplicaCall& call);

}  // namespace trainer
