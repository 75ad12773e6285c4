// The remote clients, with the input in place of the network: this file stands in for remote's transfer.cpp.
#include <cstdlib>
#include <map>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "hub_client.hpp"
#include "s3_objects.hpp"
#include "targets.hpp"
#include "url.hpp"

namespace ckpt::remote {
namespace {

constexpr const char* kHubOrigin = "https://hub.invalid";

/// Those that are still to come, with the next one last.
fuzz::Records& replies_left() {
  static fuzz::Records replies;
  return replies;
}

void require(bool holds) {
  if (!holds) std::abort();
}

/// The name is the status, and ends in `broken` if the connection is lost after the body. The text has the
/// headers, an empty line and the body.
Response response_of(const std::string& name, std::string_view text) {
  Response response{.status = parse_number<int>(name.substr(0, 3)).value_or(200)};
  if (name.ends_with("broken")) response.failure = Response::Failure::broken;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.empty()) break;
    if (const std::size_t colon = line.find(": "); colon != std::string_view::npos)
      response.headers.emplace(line.substr(0, colon), line.substr(colon + 2));
  }
  response.body = text;
  return response;
}

/// A reader has room for just the bytes that it asked for, and uses all of them.
void fetch_middle(Download& download) {
  const std::uint64_t begin = download.size() / 4;
  const std::uint64_t end = download.size() / 2;
  std::uint64_t position = begin;
  if (begin < end)
    download.fetch(begin, end,
                   [&](std::span<const std::byte> bytes) { require((position += bytes.size()) <= end); });
  require(position == end);
}

void read_from_s3(const std::shared_ptr<S3Client>& client) {
  std::string start;
  const std::shared_ptr<Download> download = Download::probe("key", s3_getter(client, "key"), start);
  if (!download) return;
  require(start.size() <= download->size());
  fetch_middle(*download);
}

void list_s3(const std::shared_ptr<S3Client>& client) {
  for (const auto& [path, facts] : client->list("run/", /*is_deep=*/false, 10).value_or(ListedObjects())) {
    Download download(path, s3_getter(client, "run/" + path, facts.version), facts.size, facts.version);
    fetch_middle(download);
  }
}

void write_to_s3(S3Client& client) {
  PendingObject object{.key = "key", .mark = "mark", .upload = start_upload(client, "key", "mark")};
  object.part_tags[1] = upload_part(client, object.key, object.upload, 1, memory_source({}, "bytes"));
  object.part_tags[2] = copy_part(client, object, 2, "other", 0, 5);
  fuzz::attempt([&] { complete(client, object, {}); });
  withdraw(client, object, /*may_be_complete=*/true);
}

void read_from_hub() {
  const HubClient client({.id = "org/model"});
  const std::string commit = client.commit();
  for (const auto& [path, facts] : client.files(commit)) {
    Download download(path, client.getter(path, commit, path), facts.size, commit);
    fetch_middle(download);
  }
}

}  // namespace

Response perform(const Request& request) {
  require(!request.headers.contains("authorization") || Url::parse(request.url).value().origin == kHubOrigin);
  if (replies_left().empty()) fail(ErrorKind::cancelled, {}, "the input has no more replies");
  Response response = response_of(replies_left().back().first, replies_left().back().second);
  replies_left().pop_back();
  if (request.receiver && response.status / 100 == 2) {
    constexpr std::size_t kPiece = 16;
    const std::string body = std::exchange(response.body, {});
    for (std::size_t at = 0; at < body.size(); at += kPiece)
      request.receiver(response, bytes_of(std::string_view(body).substr(at, kPiece)));
  }
  return response;
}

void pause_for(std::chrono::duration<double> wait) {
  require(wait <= std::chrono::minutes(5));
}

}  // namespace ckpt::remote

void ckpt::fuzz::as_replies(const std::string& input) {
  using namespace remote;
  // The clients must not take the user's own settings and token.
  for (const auto& [name, value] : std::map<std::string, const char*>{
           {"HF_ENDPOINT", kHubOrigin}, {"HF_TOKEN", "token"}, {"AWS_ENDPOINT_URL_S3", "https://s3.invalid"}})
    setenv(name.c_str(), value, 1);  // NOLINT(concurrency-mt-unsafe): there is one thread
  const Records parts = parts_of(input);
  if (parts.empty()) return;
  replies_left().assign(parts.rbegin(), parts.rend() - 1);
  const std::string& call = parts.front().first;
  const auto client = std::make_shared<S3Client>("bucket", /*is_anonymous=*/true);
  if (call == "read") read_from_s3(client);
  if (call == "list") list_s3(client);
  if (call == "write") write_to_s3(*client);
  if (call == "hub") read_from_hub();
}
