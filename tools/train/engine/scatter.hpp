// DataParallel's rules for splitting arguments and gathering results. They also apply to a single replica.
#pragma once

#include <functional>
#include <vector>

#include <ATen/core/ivalue.h>

namespace trainer {

/// Splits each tensor into views of ceil(rows / replicas) rows, without copying. Descends into tuples, lists
/// and dicts, and repeats other values. There are fewer pieces than replicas if the rows run out.
[[nodiscard]] std::vector<c10::IValue> scatter(const c10::IValue& value, std::int64_t replicas);

/// Joins tensors along their first dimension, keeping containers and None. Numbers and tensors of no
/// dimensions give a vector with one element for each replica.
[[nodiscard]] c10::IValue gather(const std::vector<c10::IValue>& pieces);

using ReplicaCall = std::function<c10::IValue(std::size_t replica, const c10::IValue& piece)>;

/// Scatters, calls each replica that has a piece on a thread of its own, and gathers.
[[nodiscard]] c10::IValue apply_in_parallel(const c10::IValue& input, std::int64_t replicas,
                                            const ReplicaCall& call);

}  // namespace trainer
