// One HTTP request, with libcurl.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "ckpt/io.hpp"

namespace ckpt::remote {

/// The names are in lower case.
using Headers = std::map<std::string, std::string>;

struct Response {
  /// Why no whole reply came.
  enum class Failure : std::uint8_t { none, broken, unreachable, untrusted };

  int status = 0;
  Headers headers;
  std::string body;
  Failure failure = Failure::none;
  std::string failure_text;

  [[nodiscard]] bool is_ok() const { return failure == Failure::none && status / 100 == 2; }
  [[nodiscard]] bool has_status(int expected) const { return failure == Failure::none && status == expected; }
  [[nodiscard]] std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
  /// Whether the same request may well succeed later.
  [[nodiscard]] bool is_transient() const;
  /// "HTTP 404", or what went wrong with the connection. It has no URL.
  [[nodiscard]] std::string summary() const;
};

/// Gets the body of a successful reply, piece by piece.
using Receiver = std::function<void(const Response& head, std::span<const std::byte> bytes)>;

struct Request {
  std::string method = "GET";
  std::string url;
  Headers headers;
  SourcePtr body;
  /// Without one, the body goes into the response.
  Receiver receiver;
  /// The file of the certificates to trust. By default it is the system's.
  std::string certificates;
};

/// Makes one attempt, and follows no redirect. It throws only what the body or the receiver throws, and
/// ErrorKind::cancelled for the current CallScope.
[[nodiscard]] Response perform(const Request& request);

/// Waits between two attempts. It throws ErrorKind::cancelled for the current CallScope.
void pause_for(std::chrono::duration<double> wait);

/// Follows redirects, and leaves the last URL in the request. Another origin gets no `authorization` header.
[[nodiscard]] Response perform_following(Request& request);

/// The file that the environment or else the system has for trusted certificates.
[[nodiscard]] std::string system_certificates();

}  // namespace ckpt::remote
