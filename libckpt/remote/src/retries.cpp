#include "retries.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include "base/bytes.hpp"

namespace ckpt::remote {
namespace {

constexpr int kMostAttemptsInARow = 8;
constexpr int kMostAttemptsToConnect = 5;
constexpr int kMostAttemptsInAll = 100;
constexpr double kFirstWait = 0.1;
// The Hub counts requests in windows of five minutes.
constexpr double kLongestWait = 300;

double seconds_asked_for(const Response& response) {
  if (const std::optional<double> seconds = parse_number<double>(response.header("retry-after")))
    return *seconds;
  const std::string limit = response.has_status(429) ? response.header("ratelimit") : "";
  const std::size_t start = limit.find(";t=");
  if (start == std::string::npos) return 0;
  return parse_number<double>(limit.substr(start + 3, limit.find(';', start + 1) - start - 3)).value_or(0);
}

}  // namespace

bool Retries::wait_after(const Response& response) {
  const int most =
      response.failure == Response::Failure::unreachable ? kMostAttemptsToConnect : kMostAttemptsInARow;
  if (!response.is_transient() || ++in_a_row_ >= most || ++in_all_ >= kMostAttemptsInAll) return false;
  std::random_device random;
  // Chance keeps many connections from coming back at the same moment.
  const double backoff =
      kFirstWait * (1 << (in_a_row_ - 1)) * std::uniform_real_distribution(0.5, 1.5)(random);
  pause_for(
      std::chrono::duration<double>(std::min(std::max(backoff, seconds_asked_for(response)), kLongestWait)));
  return true;
}

Response with_retries(const std::function<Response()>& attempt) {
  for (Retries retries;;) {
    Response response = attempt();
    if (!retries.wait_after(response)) return response;
  }
}

}  // namespace ckpt::remote
