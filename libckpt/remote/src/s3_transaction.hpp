#pragma once

#include <memory>

#include "s3_client.hpp"

namespace ckpt::remote {

/// `prefix` is the folder's key with its final slash, or is empty for the whole bucket.
[[nodiscard]] std::unique_ptr<Transaction> begin_s3_transaction(std::shared_ptr<const RemoteStore> store,
                                                                std::shared_ptr<S3Client> client,
                                                                std::string prefix, const WriteRules& rules);

}  // namespace ckpt::remote
