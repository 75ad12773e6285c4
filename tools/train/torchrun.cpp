// Joins a job that torchrun started, using the environment variables that torchrun sets.
#include <cstdlib>

#include "launch.hpp"

namespace trainer {
namespace {

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread has started
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

/// Does not resolve names: a machine's own name may be loopback on that machine, and a real
/// address elsewhere.
bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host == "[::1]" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
}

int number_in(const char* name, int least, int most) {
  const std::string text = variable(name).value_or("");
  const bool is_digits =
      !text.empty() && text.size() < 10 && text.find_first_not_of("0123456789") == std::string::npos;
  const int number = is_digits ? std::stoi(text) : -1;
  if (number < least || number > most)
    usage_error("the environment variable {} is \"{}\"; expected a number from {} to {}", name, text, least,
                most);
  return number;
}

}  // namespace

std::optional<Rendezvous> rendezvous_from_environment() {
  constexpr int kMostRanks = 1'000'000;
  if (!variable("RANK") || !variable("WORLD_SIZE") || !variable("MASTER_ADDR")) return std::nullopt;
  const int size = number_in("WORLD_SIZE", 1, kMostRanks);
  const int rank = number_in("RANK", 0, size - 1);
  const bool has_agent_store = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  Rendezvous joined{.rank = rank,
                    .size = size,
                    .host = variable("MASTER_ADDR").value_or(""),
                    .port = static_cast<std::uint16_t>(number_in("MASTER_PORT", 1, UINT16_MAX)),
                    .serves_store = rank == 0 && !has_agent_store,
                    .attempt = variable("TORCHELASTIC_RESTART_COUNT").value_or("0")};
  const std::optional<std::string> ranks_here = variable("LOCAL_WORLD_SIZE");
  joined.is_local = ranks_here ? ranks_here == variable("WORLD_SIZE") : is_loopback(joined.host);
  if (joined.is_local && !has_agent_store) joined.host = kLoopback;
  if (joined.is_local && joined.serves_store && size > 1) joined.listener = listen_on_loopback(joined.port);
  return joined;
}

ckpt::Team join_torchrun() {
  const std::optional<Rendezvous> joined = rendezvous_from_environment();
  if (!joined) usage_error("--distributed needs workers; start it with `torchrun --no-python`");
  ckpt::Team team;
  with_short_errors([&] { team = join_team(*joined); });
  team.exchange = [exchange = team.exchange](const std::string& message) {
    std::vector<std::string> messages;
    with_short_errors([&] { messages = exchange(message); });
    return messages;
  };
  return team;
}

}  // namespace trainer
