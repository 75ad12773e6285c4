// Signed requests to one bucket.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "aws.hpp"
#include "remote_store.hpp"
#include "xml.hpp"

namespace ckpt::remote {

struct S3Request {
  std::string method = "GET";
  std::string key;
  std::map<std::string, std::string> query;
  Headers headers;
  SourcePtr body;
  Receiver receiver;
};

/// Any number of threads may use it.
class S3Client {
 public:
  /// Reads the settings from the environment and the active profile.
  S3Client(std::string bucket, bool is_anonymous);

  [[nodiscard]] const std::string& bucket() const { return bucket_; }
  [[nodiscard]] std::string url_of(const std::string& key) const { return "s3://" + bucket_ + '/' + key; }

  /// One attempt, not counting those that only find the bucket's region or renew the credentials.
  [[nodiscard]] Response attempt(const S3Request& request);
  /// With retries. It returns a refusal too.
  [[nodiscard]] Response send(const S3Request& request);
  /// With retries. It throws for a refusal.
  Response require(const S3Request& request, std::string_view action);

  /// Lists what starts with the prefix, by paths without it. Returns nothing if that takes more than
  /// `most_pages`.
  [[nodiscard]] std::optional<ListedObjects> list(const std::string& prefix, bool is_deep, int most_pages);

  /// `action` is a verb, such as "read".
  [[nodiscard]] Error error_for(const std::string& key, std::string_view action,
                                const Response& response) const;

 private:
  [[nodiscard]] std::string address_of(const S3Request& request, const std::string& region) const;

  std::string bucket_;
  AwsProfile settings_;
  /// Null for anonymous requests.
  std::shared_ptr<Signer> signer_;
  std::mutex region_mutex_;
};

/// Such as "NoSuchKey"; empty if the reply has none.
[[nodiscard]] std::string error_code_of(const Response& response);

}  // namespace ckpt::remote
