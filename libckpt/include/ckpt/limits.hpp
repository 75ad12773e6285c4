// Bounds on what a file may ask for. Past one, opening throws ErrorKind::unsupported with the limit's name.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ckpt {

/// New limits are added at the end. docs/trust.md gives the defaults.
enum class Limit : std::uint8_t {
  depth,         ///< Levels of nesting.
  pickle_bytes,  ///< The size of one pickle.
  nodes,         ///< The values that one pickle makes or refers to.
  rank,          ///< The dimensions of a tensor.
  inflation,     ///< How many times its size compressed data may grow to.
  expansion,  ///< How many times its size a file may stand for, through shared references and zero strides.
};

/// Such as "pickle-bytes".
[[nodiscard]] std::string_view limit_name(Limit limit);
[[nodiscard]] std::optional<Limit> limit_from_name(std::string_view name);

[[nodiscard]] std::uint64_t limit_value(Limit limit);
/// For the whole process, as with setrlimit, since shards are opened lazily and on any thread.
void set_limit(Limit limit, std::uint64_t value);

}  // namespace ckpt
