#include "s3_objects.hpp"

#include <random>

#include "base/fail.hpp"
#include "grace_period.hpp"
#include "retries.hpp"
#include "url.hpp"

namespace ckpt::remote {
namespace {

constexpr const char* kMarkHeader = "x-amz-meta-ckpt-upload";

/// A request that finishes or cleans up gets a second chance after a denial too, since much depends on it.
Response insist(S3Client& client, const S3Request& request) {
  Response response = client.send(request);
  if (response.has_status(403)) response = client.send(request);
  return response;
}

std::optional<std::string> version_if_ours(S3Client& client, const PendingObject& object) {
  const Response head = insist(client, {.method = "HEAD", .key = object.key});
  return head.is_ok() && head.header(kMarkHeader) == object.mark
             ? std::optional(bare_tag(head.header("etag")))
             : std::nullopt;
}

/// An upload whose start was not answered may exist all the same. Unlike another writer's, it has no parts.
void abort_empty_uploads(S3Client& client, const std::string& key, const std::string& own) {
  for (const Element& entry :
       parse_xml(client.send({.query = {{"uploads", ""}, {"prefix", key}}}).body).children) {
    const std::string upload = entry.text_of("UploadId");
    if (entry.name != "Upload" || entry.text_of("Key") != key || upload == own) continue;
    const Response parts = client.send({.key = key, .query = {{"uploadId", upload}, {"max-parts", "1"}}});
    if (parts.is_ok() && parts.body.find("<Part>") == std::string::npos)
      insist(client, {.method = "DELETE", .key = key, .query = {{"uploadId", upload}}});
  }
}

S3Request completion_of(const PendingObject& object) {
  if (object.upload.empty())
    return {.method = "PUT",
            .key = object.key,
            .headers = {{kMarkHeader, object.mark}},
            .body = memory_source({}, object.bytes)};
  std::string parts;
  for (const auto& [number, tag] : object.part_tags)
    parts +=
        fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", number, escaped_for_xml(tag));
  return {.method = "POST",
          .key = object.key,
          .query = {{"uploadId", object.upload}},
          .headers = {{"content-type", "application/xml"}},
          .body = memory_source({}, "<CompleteMultipartUpload>" + parts + "</CompleteMultipartUpload>")};
}

}  // namespace

Getter s3_getter(const std::shared_ptr<S3Client>& client, const std::string& key,
                 const std::string& version) {
  const auto get = [=](Headers headers, const Receiver& receiver) {
    if (!version.empty()) headers["if-match"] = '"' + version + '"';
    return client->attempt({.key = key, .headers = std::move(headers), .receiver = receiver});
  };
  return {get, [=](const Response& response) { return client->error_for(key, "read", response); }};
}

std::string random_mark() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

std::string start_upload(S3Client& client, const std::string& key, const std::string& mark) {
  // Breaking off here could leave an upload whose id we never learn.
  const GracePeriod grace;
  bool was_unanswered = false;
  const Response response = with_retries([&] {
    Response one = client.attempt({.method = "POST",
                                   .key = key,
                                   .query = {{"uploads", ""}},
                                   .headers = {{kMarkHeader, mark}},
                                   .body = memory_source({}, {})});
    was_unanswered = was_unanswered || one.is_transient();
    return one;
  });
  std::string upload = response.is_ok() ? parse_xml(response.body).text_of("UploadId") : "";
  if (was_unanswered) abort_empty_uploads(client, key, upload);
  if (upload.empty()) throw client.error_for(key, "write", response);
  return upload;
}

std::string upload_part(S3Client& client, const std::string& key, const std::string& upload,
                        std::uint64_t number, const SourcePtr& bytes) {
  return client
      .require({.method = "PUT",
                .key = key,
                .query = {{"partNumber", std::to_string(number)}, {"uploadId", upload}},
                .body = bytes},
               "write")
      .header("etag");
}

std::string copy_part(S3Client& client, const PendingObject& to, std::uint64_t number,
                      const std::string& from_key, std::uint64_t begin, std::uint64_t end) {
  const Response response = client.require(
      {.method = "PUT",
       .key = to.key,
       .query = {{"partNumber", std::to_string(number)}, {"uploadId", to.upload}},
       .headers = {{"x-amz-copy-source", percent_encoded('/' + client.bucket() + '/' + from_key, "/")},
                   {"x-amz-copy-source-range", fmt::format("bytes={}-{}", begin, end - 1)}},
       .body = memory_source({}, {})},
      "write");
  return parse_xml(response.body).text_of("ETag");
}

std::string complete(S3Client& client, const PendingObject& object, const std::string& replaced) {
  S3Request request = completion_of(object);
  const auto condition = (replaced.empty() ? request.headers.emplace("if-none-match", "*")
                                           : request.headers.emplace("if-match", '"' + replaced + '"'))
                             .first;
  Response response = insist(client, request);
  if (response.has_status(501)) {  // the server has no conditional writes
    request.headers.erase(condition);
    response = client.send(request);
  }
  if (response.is_ok())
    return bare_tag(object.upload.empty() ? response.header("etag")
                                          : parse_xml(response.body).text_of("ETag"));
  // An earlier attempt may have succeeded without its reply reaching us.
  if (const std::optional<std::string> version = version_if_ours(client, object)) return *version;
  if (response.has_status(412) || response.has_status(409) ||
      (!replaced.empty() && error_code_of(response) == "NoSuchKey"))
    replaced.empty() ? fail_exists(client.url_of(object.key)) : fail_changed(client.url_of(object.key));
  throw client.error_for(object.key, "write", response);
}

void remove_object(S3Client& client, const std::string& key) {
  const Response response = insist(client, {.method = "DELETE", .key = key});
  if (!response.is_ok()) throw client.error_for(key, "delete", response);
}

void withdraw(S3Client& client, const PendingObject& object, bool may_be_complete) noexcept {
  try {
    if (!object.upload.empty())
      insist(client, {.method = "DELETE", .key = object.key, .query = {{"uploadId", object.upload}}});
    if (may_be_complete && version_if_ours(client, object))
      insist(client, {.method = "DELETE", .key = object.key});
  } catch (const std::exception&) {
    return;  // the failure that led here is the one to report
  }
}

}  // namespace ckpt::remote
