// Forks one process for each rank, and stops all of them when one fails.
#include "launch.hpp"

#include <algorithm>
#include <array>
#include <chrono>

#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "signals.hpp"

namespace trainer {
namespace {

using ckpt::Error;
using ckpt::ErrorKind;
using Clock = std::chrono::steady_clock;

/// How long a rank has to clean up before it is killed.
constexpr std::chrono::seconds kGrace{3};
constexpr int kPollMilliseconds = 100;
constexpr std::errc kLostPeer = std::errc::connection_reset;

Json error_json(const Error& error) {
  Json remedies = Json::array();
  for (const auto& [action, purpose, value] : error.remedies()) remedies.push_back({action, purpose, value});
  return {{"text", error.what()}, {"remedies", remedies}, {"lost_peer", error.code() == kLostPeer}};
}

Error error_from(const Json& sent) {
  ckpt::Remedies remedies;
  for (const Json& remedy : sent.at("remedies"))
    remedies.push_back({remedy.at(0), remedy.at(1), remedy.at(2)});
  return {ErrorKind::io, {}, sent.at("text"), remedies};
}

int checked(int result, std::string_view action) {
  if (result < 0)
    throw Error(ErrorKind::io, {},
                fmt::format("cannot {}: {}", action, std::generic_category().message(errno)));
  return result;
}

/// A socket on a port that the system picks. It is open from the start, so no other process can take
/// the port.
class Listener {
 public:
  Listener() : descriptor_(listen_on_loopback(port_)) {}
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { ::close(descriptor_); }

  [[nodiscard]] Rendezvous rendezvous(int rank, int ranks) const {
    return {.rank = rank,
            .size = ranks,
            .host = kLoopback,
            .port = port_,
            .serves_store = rank == 0,
            .is_local = true,
            .listener = descriptor_};
  }

 private:
  std::uint16_t port_ = 0;
  int descriptor_;
};

/// A child writes one JSON object to its pipe, with `result` or `error`.
[[noreturn]] void be_rank(pid_t parent, int pipe, const std::function<Json()>& work) {
  // The parent stops a rank with SIGTERM. The kernel sends the same signal if the parent is killed.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (::getppid() != parent) ::_exit(1);
  Json report;
  try {
    with_short_errors([&] { report["result"] = work(); });
  } catch (const Error& error) {
    report["error"] = error_json(error);
  }
  const std::string text = report.dump(-1, ' ', false, Json::error_handler_t::replace);
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = ::write(pipe, rest.data(), rest.size());
    if (written < 0) break;
    rest.remove_prefix(static_cast<std::size_t>(written));
  }
  ::_exit(report.contains("error") ? 1 : 0);
}

class Children {
 public:
  Children() = default;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() {
    signal_all(SIGKILL);
    for (Child& child : children_) reap(child);
  }

  void start(const std::function<Json()>& work) {
    std::array<int, 2> ends{};
    checked(::pipe(ends.data()), "create a pipe");
    std::fflush(nullptr);
    const pid_t parent = ::getpid();
    const pid_t pid = checked(::fork(), "start a rank");
    if (pid == 0) be_rank(parent, ends[1], work);
    ::close(ends[1]);
    children_.push_back({.pid = pid, .pipe = ends[0]});
  }

  Json wait() {
    const auto has_failed = [](const Child& child) { return child.pipe < 0 && child.status != 0; };
    const auto is_running = [](const Child& child) { return child.pipe >= 0; };
    std::optional<Clock::time_point> deadline;
    while (std::ranges::any_of(children_, is_running)) {
      collect();
      if (!deadline && (ckpt::cli::interrupted() || std::ranges::any_of(children_, has_failed))) {
        // The other ranks fail too when they lose a peer, so give the first one time to report its error.
        if (!ckpt::cli::interrupted()) collect();
        deadline = Clock::now() + kGrace;
        signal_all(SIGTERM);
      }
      if (deadline && Clock::now() > *deadline) signal_all(SIGKILL);
    }
    if (ckpt::cli::interrupted())
      throw Error(ErrorKind::cancelled, {}, "interrupted; the last checkpoint is unchanged");
    if (std::ranges::any_of(children_, has_failed)) throw first_cause();
    return Json::parse(children_.front().report).at("result");
  }

 private:
  struct Child {
    pid_t pid = 0;
    int pipe = -1;  // -1 once the child has ended
    int status = 0;
    int last_signal_sent = 0;
    std::string report;
  };

  static void reap(Child& child) {
    if (child.pipe < 0) return;
    ::close(std::exchange(child.pipe, -1));
    ::waitpid(child.pid, &child.status, 0);
  }

  void collect() {
    std::vector<pollfd> pipes;
    for (const Child& child : children_) pipes.push_back({.fd = child.pipe, .events = POLLIN});
    if (::poll(pipes.data(), pipes.size(), kPollMilliseconds) <= 0) return;
    for (std::size_t rank = 0; rank < pipes.size(); ++rank) {
      if (pipes[rank].revents == 0) continue;
      std::array<char, 65536> block{};
      const ssize_t count = ::read(pipes[rank].fd, block.data(), block.size());
      if (count > 0) children_[rank].report.append(block.data(), static_cast<std::size_t>(count));
      if (count == 0) reap(children_[rank]);
    }
  }

  void signal_all(int signal) {
    for (Child& child : children_) {
      if (child.pipe < 0) continue;
      ::kill(child.pid, signal);
      child.last_signal_sent = signal;
    }
  }

  /// A large rank takes so long to die that its peers may fail first, and it is then sent SIGTERM too.
  static bool was_killed_by_another(const Child& child) {
    return WIFSIGNALED(child.status) && (child.last_signal_sent == 0 || (child.last_signal_sent == SIGTERM &&
                                                                         WTERMSIG(child.status) == SIGKILL));
  }

  /// Prefers a rank that a signal killed, then one with an error of its own, then one that lost a peer.
  [[nodiscard]] Error first_cause() const {
    std::multimap<int, Error> causes;
    for (std::size_t rank = 0; rank < children_.size(); ++rank) {
      const Child& child = children_[rank];
      const Json report = Json::parse(child.report, nullptr, /*allow_exceptions=*/false);
      if (report.contains("error")) {
        const Json& error = report.at("error");
        causes.emplace(error.at("lost_peer") ? 3 : child.last_signal_sent != 0 ? 2 : 1, error_from(error));
      } else if (was_killed_by_another(child)) {
        causes.emplace(0, Error(ErrorKind::io, {},
                                fmt::format("rank {} died of signal {}; the last checkpoint is unchanged",
                                            rank, WTERMSIG(child.status))));
      }
    }
    return causes.empty() ? Error(ErrorKind::io, {}, "a rank exited without reporting an error")
                          : causes.begin()->second;
  }

  std::vector<Child> children_;
};

}  // namespace

int listen_on_loopback(std::uint16_t& port) {
  const int descriptor = checked(::socket(AF_INET, SOCK_STREAM, 0), "create a socket");
  const int yes = 1;
  // A restarted job must be able to reuse its port.
  ::setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  checked(::bind(descriptor, generic, size), fmt::format("listen on port {} of loopback", port));
  checked(::listen(descriptor, SOMAXCONN), "listen on loopback");
  checked(::getsockname(descriptor, generic, &size), "read the port");
  port = ntohs(address.sin_port);
  return descriptor;
}

Json launch(int ranks, const std::function<Json(const Rendezvous&)>& work) {
  const ckpt::cli::DeferredSignals deferred;
  std::optional<Listener> listener;
  if (ranks > 1) listener.emplace();
  Children children;
  for (int rank = 0; rank < ranks; ++rank) {
    children.start([&] { return work(listener ? listener->rendezvous(rank, ranks) : Rendezvous()); });
  }
  return children.wait();
}

void with_short_errors(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view whole = error.what();
    const std::string_view line = whole.substr(0, whole.find('\n'));
    // Gloo's failures arrive as plain exceptions, even from inside a backward pass, so only their text
    // identifies them.
    const bool lost_peer =
        std::ranges::any_of(std::array{"gloo", "Connection", "Broken pipe"},
                            [&](const char* sign) { return line.find(sign) != std::string_view::npos; });
    if (lost_peer)
      throw Error(ErrorKind::io, {}, fmt::format("lost the connection to another rank: {}", line), {},
                  std::make_error_code(kLostPeer));
    throw Error(ErrorKind::io, {}, fmt::format("LibTorch: {}", line));
  }
}

}  // namespace trainer
