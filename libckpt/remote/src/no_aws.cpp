#include "aws.hpp"
#include "base/fail.hpp"

namespace ckpt::remote {

AwsProfile read_aws_profile() {
  return {};
}

std::shared_ptr<Signer> default_signer(const std::string& /*certificates*/) {
  unsupported({{Action::skip_signing, "if the bucket is public"}},
              "this build cannot use AWS credentials, since it was made without aws-c-auth; the wheels and "
              "the archive have it");
}

}  // namespace ckpt::remote
