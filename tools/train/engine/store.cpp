#include "engine/store.hpp"

#include <algorithm>
#include <thread>

#include <c10/util/Logging.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "ckpt/error.hpp"

#include "signals.hpp"

namespace trainer {
namespace {

class Exchange {
 public:
  Exchange(StorePtr store, const Rendezvous& rendezvous)
      : store_(std::move(store)), rank_(rendezvous.rank), size_(rendezvous.size) {}

  std::vector<std::string> operator()(std::string message) {
    if (!store_) return {std::move(message)};
    ++round_;
    post(message);
    store_->add(key("posted"), 1);
    wait_for_all(key("posted"));
    std::vector<std::string> keys;
    for (int rank = 0; rank < size_; ++rank) keys.push_back(key(rank));
    std::vector<std::string> messages;
    for (const std::vector<std::uint8_t>& bytes : store_->multiGet(keys))
      messages.emplace_back(bytes.begin(), bytes.end());
    store_->add(key("read"), 1);
    if (rank_ == 0) {  // rank 0 may serve the store, so it must stay until all ranks have read
      wait_for_all(key("read"));
      for (const std::string& old : keys) store_->deleteKey(old);
    }
    return messages;
  }

 private:
  [[nodiscard]] std::string key(const auto& name) const { return fmt::format("team/{}/{}", round_, name); }

  void post(std::string_view message) const {
    constexpr std::size_t kLargestPiece = 4U << 20U;  // TCPStore takes 8 MiB at a time
    store_->set(key(rank_), std::vector<std::uint8_t>());
    for (std::size_t start = 0; start < message.size(); start += kLargestPiece) {
      const std::string_view piece = message.substr(start, kLargestPiece);
      store_->append(key(rank_), std::vector<std::uint8_t>(piece.begin(), piece.end()));
    }
  }

  /// Polls, because Store::wait would time out on a slow rank and would not notice a signal.
  void wait_for_all(const std::string& counter) const {
    using std::chrono::microseconds;
    for (microseconds pause(100); store_->add(counter, 0) < size_;
         pause = std::min(pause * 3 / 2, microseconds(100'000))) {
      if (ckpt::cli::interrupted()) throw ckpt::Error(ckpt::ErrorKind::cancelled, {}, "interrupted");
      std::this_thread::sleep_for(pause);
    }
  }

  StorePtr store_;
  int rank_;
  int size_;
  std::int64_t round_ = 0;
};

}  // namespace

StorePtr connect_store(const Rendezvous& rendezvous) {
  if (rendezvous.size == 1) return nullptr;
  // When a rank fails, the store would log a stack trace on each of the others, and bury the cause.
  FLAGS_caffe2_log_level = c10::GLOG_ERROR;
  const c10d::TCPStoreOptions options{
      .port = rendezvous.port,
      .isServer = rendezvous.serves_store,
      .waitWorkers = false,
      .masterListenFd = rendezvous.serves_store ? rendezvous.listener : std::nullopt};
  return c10::make_intrusive<c10d::PrefixStore>(
      "ckpt/" + rendezvous.attempt, c10::make_intrusive<c10d::TCPStore>(rendezvous.host, options));
}

ckpt::Team team_on(StorePtr store, const Rendezvous& rendezvous) {
  // Copies of a team count the same rounds.
  const auto exchange = std::make_shared<Exchange>(std::move(store), rendezvous);
  return {rendezvous.rank, rendezvous.size,
          [exchange](std::string message) { return (*exchange)(std::move(message)); }};
}

ckpt::Team join_team(const Rendezvous& rendezvous) {
  return team_on(connect_store(rendezvous), rendezvous);
}

}  // namespace trainer
