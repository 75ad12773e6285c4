#include "tree/scalar.hpp"

#include "tensor/lost.hpp"
#include "tensor/numbers.hpp"

namespace ckpt {

std::optional<double> scalar_of(Value value) {
  if (value.is(Kind::integer) || value.is(Kind::real)) return value.as_real();
  if (!value.is(Kind::tensor) || value.tensor().numel() != 1 || is_lost(value.tensor())) return std::nullopt;
  const std::vector<double> numbers = peek(value.tensor(), 0, 1);
  if (numbers.empty()) return std::nullopt;
  value.tensor().verify();
  return numbers.front();
}

}  // namespace ckpt
