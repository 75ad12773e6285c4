#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>

#include "ckpt/remedy.hpp"

namespace ckpt {

enum class ErrorKind : std::uint8_t {
  not_found,    ///< There is no file or folder of that name.
  exists,       ///< The output exists already, and replacing it was not allowed.
  io,           ///< A read or a write failed, or another program changed the file in the meantime.
  corrupt,      ///< The input is damaged, incomplete or not a checkpoint at all.
  unsupported,  ///< The input may be valid, but the library cannot read or write it faithfully.
  ambiguous,    ///< The input can be interpreted in several ways. The remedies say how to choose one.
  bad_request,  ///< The arguments make no sense for this input.
  cancelled,    ///< RunOptions::cancel was set.
};

/// The only exception that the library throws. `what()` is "where: message" on one line, with control
/// characters escaped.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, std::string where, std::string message, Remedies remedies = {},
        std::error_code code = {});

  [[nodiscard]] ErrorKind kind() const noexcept { return kind_; }
  /// The file or folder that the error is about. It is empty if there is none.
  [[nodiscard]] const std::string& where() const noexcept { return where_; }
  /// What is wrong, for people to read. The wording may change from release to release.
  [[nodiscard]] const std::string& message() const noexcept { return message_; }
  /// What the caller can do about it.
  [[nodiscard]] const Remedies& remedies() const noexcept { return remedies_; }
  /// The operating system's error, if one was the cause.
  [[nodiscard]] std::error_code code() const noexcept { return code_; }

 private:
  ErrorKind kind_;
  std::string where_;
  std::string message_;
  Remedies remedies_;
  std::error_code code_;
};

}  // namespace ckpt
