// AWS's settings, credentials and signatures. aws.cpp has them from aws-c-auth, and no_aws.cpp does without.
#pragma once

#include <memory>
#include <string>

#include "http.hpp"

namespace ckpt::remote {

/// What the active profile says. Each is empty if it is not set.
struct AwsProfile {
  std::string region;
  std::string endpoint;
  std::string addressing_style;
  std::string certificates;
};

[[nodiscard]] AwsProfile read_aws_profile();

/// Any number of threads may use it.
class Signer {
 public:
  virtual ~Signer() = default;

  /// Adds the headers of a signature, with credentials that are renewed before they expire.
  virtual void sign(Request& request, const std::string& region) = 0;
  /// Which credentials were used, in words that give no secret away.
  [[nodiscard]] virtual std::string credentials() = 0;
  /// For a server that says they have expired.
  virtual void renew() = 0;
};

/// Looks for credentials wherever AWS's own tools do, once a request is signed.
[[nodiscard]] std::shared_ptr<Signer> default_signer(const std::string& certificates);

}  // namespace ckpt::remote
