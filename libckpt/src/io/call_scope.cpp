#include "io/call_scope.hpp"

#include <utility>

#include "base/fail.hpp"

namespace ckpt {
namespace {

thread_local Call call_in_force;

}  // namespace

void Call::throw_if_cancelled() const {
  if (is_cancelled()) fail(ErrorKind::cancelled, {}, "interrupted");
}

CallScope::CallScope(Call call) : outer_(std::exchange(call_in_force, call)) {}

CallScope::~CallScope() {
  call_in_force = outer_;
}

Call CallScope::current() {
  return call_in_force;
}

Call CallScope::cancelled_by(const std::atomic<bool>* cancel) {
  return {cancel != nullptr ? cancel : call_in_force.cancel, call_in_force.is_anonymous};
}

}  // namespace ckpt
