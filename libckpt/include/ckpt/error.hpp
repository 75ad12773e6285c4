#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace ckpt {

enum class ErrorKind : std::uint8_t {
  io,           ///< The system refused a read or a write.
  corrupt,      ///< The input is damaged, incomplete or no checkpoint at all.
  unsupported,  ///< The input may be sound, but cannot be read or written faithfully.
  ambiguous,    ///< The input has several readings; the message says what would settle it.
  bad_request,  ///< The arguments make no sense for this input.
  cancelled,    ///< RunOptions::cancel was set.
};

/// The one exception that the library throws. `what()` is "where: message" on one line.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string where, std::string message);

  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }
  /// The file or folder at fault; empty if there is none.
  [[nodiscard]] const std::string& where() const noexcept { return where_; }
  [[nodiscard]] const std::string& message() const noexcept { return message_; }

 private:
  ErrorKind kind_;
  std::string where_;
  std::string message_;
};

/// Runs `body`; an Error that names no file gets this one.
template <typename Body>
decltype(auto) in_file(const std::string& name, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    throw Error(error.kind(), error.where().empty() ? name : error.where(), error.message());
  }
}

}  // namespace ckpt
