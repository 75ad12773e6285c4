#pragma once

#include <functional>

#include "http.hpp"

namespace ckpt::remote {

/// Counts the attempts at one request.
class Retries {
 public:
  /// Waits, and returns true, if the response is worth another attempt and any are left.
  [[nodiscard]] bool wait_after(const Response& response);
  /// For a download that got some bytes before it failed.
  void note_progress() { in_a_row_ = 0; }

 private:
  int in_a_row_ = 0;
  int in_all_ = 0;
};

/// The first response that is not transient, or else the last.
[[nodiscard]] Response with_retries(const std::function<Response()>& attempt);

}  // namespace ckpt::remote
