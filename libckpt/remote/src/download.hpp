#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "ckpt/error.hpp"

#include "http.hpp"

namespace ckpt::remote {

/// How one object is asked for.
struct Getter {
  /// Makes one attempt at a GET.
  std::function<Response(const Headers& headers, const Receiver& receiver)> get;
  /// What a refusal or a failure means for the user.
  std::function<Error(const Response&)> error_for;
  /// Whether the name cannot come to mean other bytes, as with a file of one commit.
  bool is_immutable = false;
};

using TakeBytes = std::function<void(std::span<const std::byte>)>;

/// Fetches ranges of one version of an object. Any number of threads may use it.
class Download {
 public:
  /// For an object that a listing has described.
  Download(std::string name, Getter getter, std::uint64_t size, std::string version)
      : name_(std::move(name)), getter_(std::move(getter)), size_(size), version_(std::move(version)) {}

  /// Learns an object's size and version from a request for its first bytes, which go into `start`. Returns
  /// null if the server says 404.
  [[nodiscard]] static std::shared_ptr<Download> probe(std::string name, Getter getter, std::string& start);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::uint64_t size() const { return size_.value(); }
  [[nodiscard]] const std::string& version() const { return version_; }

  /// Hands over the bytes in order. After a failure it goes on from where it stopped.
  void fetch(std::uint64_t begin, std::uint64_t end, const TakeBytes& take);

 private:
  struct RangesAreIgnored {};

  Download(std::string name, Getter getter) : name_(std::move(name)), getter_(std::move(getter)) {}

  /// Returns the last response.
  Response fetch_range(std::uint64_t& position, std::uint64_t end, const TakeBytes& take);
  void require_range(const Response& head, std::uint64_t first, std::uint64_t end);
  void require_same_object(const Response& head, std::optional<std::uint64_t> size);
  void fetch_whole();
  [[noreturn]] void fail_for(const Response& response) const;

  std::string name_;
  Getter getter_;
  std::optional<std::uint64_t> size_;
  std::string version_;
  std::mutex whole_mutex_;
  /// A copy in scratch space, if the server ignores ranges.
  SourcePtr whole_;
};

/// An ETag without its quotes, which listings and headers use differently.
[[nodiscard]] std::string bare_tag(std::string tag);

}  // namespace ckpt::remote
