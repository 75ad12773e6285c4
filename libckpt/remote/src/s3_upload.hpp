#pragma once

#include <memory>
#include <mutex>

#include "s3_objects.hpp"
#include "uploaders.hpp"

namespace ckpt::remote {

/// A pending object that several uploaders add parts to.
struct Upload {
  std::mutex mutex;
  PendingObject object;
};

/// A sink that sends each part as soon as it is whole. The object is ready once the uploaders are done.
[[nodiscard]] std::unique_ptr<StagedFile> uploading_sink(S3Client& client, Uploaders& uploaders,
                                                         std::shared_ptr<Upload> upload);

}  // namespace ckpt::remote
