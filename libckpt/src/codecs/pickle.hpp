#pragma once

// Python's pickle format, as data: nothing that a pickle names is looked up or run.

#include <functional>
#include <optional>
#include <string>

#include "ckpt/value.hpp"

#include "io/byte_reader.hpp"

namespace ckpt {

/// How a format gives meaning to parts of its pickles. Either may be empty.
struct PickleHooks {
  /// The value that a persistent id stands for.
  std::function<Value(Value id)> persistent_load;
  /// The result of a call that the format understands; nullopt keeps the call as an inert object.
  std::function<std::optional<Value>(Value callable, Value arguments)> interpret;
};

/// The protocol that a pickle's first bytes announce. Protocols 0 and 1 do not, and both give 0.
[[nodiscard]] inline int pickle_protocol(std::string_view start) {
  return start.size() > 1 && start[0] == '\x80' ? static_cast<unsigned char>(start[1]) : 0;
}

/// Reads one pickle of protocol 0 to 5, and leaves `in` just after it.
[[nodiscard]] Value read_pickle(ByteReader& in, Tree& tree, const PickleHooks& hooks = {});

}  // namespace ckpt
