#pragma once

#include <memory>
#include <string>

#include "s3_client.hpp"

namespace ckpt::remote {

/// With a version, the server is asked for just that one.
[[nodiscard]] Getter s3_getter(const std::shared_ptr<S3Client>& client, const std::string& key,
                               const std::string& version = {});

/// An object that is uploaded, but that nobody can see yet: an open multipart upload, or a few bytes in
/// memory.
struct PendingObject {
  std::string key;
  /// It is stored with the object, and shows that the object is ours if the reply to its completion is lost.
  std::string mark;
  std::string upload;
  std::map<std::uint64_t, std::string> part_tags;
  /// The content, if there is no upload.
  std::string bytes;
  std::uint64_t size = 0;
};

[[nodiscard]] std::string random_mark();

/// Returns the id of a new multipart upload.
[[nodiscard]] std::string start_upload(S3Client& client, const std::string& key, const std::string& mark);
/// Each of these returns the part's ETag.
[[nodiscard]] std::string upload_part(S3Client& client, const std::string& key, const std::string& upload,
                                      std::uint64_t number, const SourcePtr& bytes);
[[nodiscard]] std::string copy_part(S3Client& client, const PendingObject& to, std::uint64_t number,
                                    const std::string& from_key, std::uint64_t begin, std::uint64_t end);

/// Makes the object appear, and returns its version. It replaces only the version `replaced`, or nothing if
/// that is empty.
std::string complete(S3Client& client, const PendingObject& object, const std::string& replaced);

void remove_object(S3Client& client, const std::string& key);

/// Takes back an upload, and with `may_be_complete` also the object that it may have become. It never throws.
void withdraw(S3Client& client, const PendingObject& object, bool may_be_complete) noexcept;

}  // namespace ckpt::remote
