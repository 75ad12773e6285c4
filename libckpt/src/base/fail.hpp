// How the library throws. A message says what is wrong and names no flag; the next step is a remedy.
#pragma once

#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ckpt/error.hpp"

namespace ckpt {

/// Throws Error. Code that does not know the file passes an empty `where`, and in_file() fills it in.
template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, std::string where, Remedies remedies,
                       fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, std::move(where), fmt::format(format, std::forward<Args>(args)...), std::move(remedies));
}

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
[[noreturn]] void corrupt(Remedies remedies, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::corrupt, {}, std::move(remedies), format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::unsupported, {}, format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void unsupported(Remedies remedies, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::unsupported, {}, std::move(remedies), format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void ambiguous(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::ambiguous, {}, format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void ambiguous(Remedies remedies, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::ambiguous, {}, std::move(remedies), format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void bad_request(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_request, {}, format, std::forward<Args>(args)...);
}

template <typename... Args>
[[noreturn]] void bad_request(Remedies remedies, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_request, {}, std::move(remedies), format, std::forward<Args>(args)...);
}

/// Throws "cannot <action>: <reason>" for an error of the operating system.
[[noreturn]] void fail_system(const std::string& where, std::string_view action, std::error_code code);
/// The same for the current `errno`.
[[noreturn]] void fail_errno(const std::string& where, std::string_view action);

/// Whether the error is about the files' availability or the run, and so says nothing about their content.
[[nodiscard]] bool is_external(const Error& error);

[[nodiscard]] bool has_remedy(const Error& error, Action action);

/// A copy of the error that names `file` if it named none, and has `subject` in front of its message.
[[nodiscard]] Error with_context(const Error& error, const std::string& file, std::string_view subject = {});

/// A copy of the error with other remedies.
[[nodiscard]] Error with_remedies(const Error& error, Remedies remedies);

/// Runs `body`. An Error that names no file gets this one.
template <typename Body>
decltype(auto) in_file(const std::string& name, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    throw with_context(error, name);
  }
}

/// Runs `body`. An Error gets the tensor's name in front of its message.
template <typename Body>
decltype(auto) in_tensor(std::string_view name, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    throw with_context(error, {}, fmt::format("tensor \"{}\"", name.empty() ? "/" : name));
  }
}

/// The error as text for a report about `known_file`, which it therefore does not name again.
[[nodiscard]] std::string describe(const Error& error, std::string_view known_file);

/// Runs `body`, and returns the damage that it found in a file, or nothing. Other errors pass through.
template <typename Body>
[[nodiscard]] std::string damage_in(const Body& body, std::string_view known_file = {}) {
  try {
    body();
    return {};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt) throw;
    return describe(error, known_file);
  }
}

}  // namespace ckpt
