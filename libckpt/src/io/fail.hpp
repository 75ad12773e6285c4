#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "ckpt/error.hpp"

namespace ckpt {

/// Throws Error. Code that does not know the file passes an empty `where`, and in_file() fills it in.
template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, std::string where, fmt::format_string<Args...> format,
                       Args&&... args) {
  throw Error(kind, std::move(where), fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void corrupt(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::corrupt, {}, format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::unsupported, {}, format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void ambiguous(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::ambiguous, {}, format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void bad_request(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_request, {}, format, std::forward<Args>(args)...);
}

/// Throws ErrorKind::io for the current `errno`, as "cannot <action>: <reason>".
[[noreturn]] void fail_errno(const std::string& where, std::string_view action);

/// Runs `body`; an Error's message gets the tensor's name in front.
template <typename Body>
decltype(auto) in_tensor(std::string_view name, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    fail(error.kind(), error.where(), "tensor \"{}\": {}", name.empty() ? "/" : name, error.message());
  }
}

/// Runs `body`, and returns what it found wrong with a file; nothing if all went well. Other errors pass.
/// The message names the file unless that is `known_file`.
template <typename Body>
[[nodiscard]] std::string damage_in(const Body& body, std::string_view known_file = {}) {
  try {
    body();
    return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    return error.where() == known_file ? error.message() : error.what();
  }
}

}  // namespace ckpt
