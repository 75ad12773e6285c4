#include "hub_client.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/locations.hpp"
#include "retries.hpp"
#include "stores/hub_cache.hpp"
#include "url.hpp"

namespace ckpt::remote {
namespace {

/// Runs `use` on a reply's JSON.
template <typename Use>
auto from_json(const Response& response, const Use& use) {
  try {
    return use(nlohmann::json::parse(response.body));
  } catch (const nlohmann::json::exception&) {
    fail(ErrorKind::io, {}, "the reply is not what the Hub would send; check HF_ENDPOINT and any proxy");
  }
}

/// Unlike get(), get_ref() throws for a number that is negative, has a fraction or is too large.
std::uint64_t size_in(const nlohmann::json& entry) {
  return entry.at("size").get_ref<const nlohmann::json::number_unsigned_t&>();
}

/// From `<URL>; rel="next"`.
std::string next_page_of(const Response& response) {
  const std::string links = response.header("link");
  const std::size_t end = links.rfind('>', links.find("rel=\"next\""));
  if (links.find("rel=\"next\"") == std::string::npos || end == std::string::npos) return {};
  const std::size_t start = links.rfind('<', end) + 1;
  return links.substr(start, end - start);
}

/// Where the Hub has sent us for a file. The Hub limits how often one may ask, so it is reused until it
/// expires.
struct Target {
  std::mutex mutex;
  std::string url;
};

}  // namespace

bool is_switched_on(const char* variable) {
  std::string value = first_variable({variable});
  std::ranges::transform(value, value.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::count(std::array{"1", "on", "yes", "true"}, value) > 0;
}

HubClient::HubClient(Repository repository)
    : repository_(std::move(repository)), endpoint_(without_final_slashes(first_variable({"HF_ENDPOINT"}))) {
  if (endpoint_.empty()) endpoint_ = "https://huggingface.co";
  if (!Url::parse(endpoint_)) bad_request("HF_ENDPOINT is not an http or https address");
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return;
  token_ = trimmed(first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  if (!token_.empty()) {
    credentials_ = "the token in HF_TOKEN";
    return;
  }
  const std::string named = first_variable({"HF_TOKEN_PATH"});
  const Location file = named.empty() ? hub_home() / "token" : Location(named);
  token_ = trimmed(text_or_nothing(file));
  if (!token_.empty()) credentials_ = "the token in " + file.name();
}

Request HubClient::request_for(const std::string& url) const {
  Request request{.url = url};
  if (!token_.empty() && Url::parse(url).value_or(Url()).origin == Url::parse(endpoint_).value().origin)
    request.headers["authorization"] = "Bearer " + token_;
  return request;
}

Response HubClient::ask(const std::string& url) const {
  Response response = with_retries([&] {
    Request request = request_for(url);
    return perform_following(request);
  });
  if (!response.is_ok()) throw error_for({}, response);
  return response;
}

std::string HubClient::commit() const {
  const Response response =
      ask(fmt::format("{}/api/{}/{}/revision/{}", endpoint_, repository_.type,
                      percent_encoded(repository_.id, "/"), percent_encoded(repository_.revision)));
  std::string commit =
      from_json(response, [](const nlohmann::json& facts) { return facts.at("sha").get<std::string>(); });
  if (commit.empty() || commit.find_first_not_of("0123456789abcdef") != std::string::npos)
    fail(ErrorKind::io, {}, "the Hub has not answered with a commit");
  return commit;
}

ListedObjects HubClient::files(const std::string& commit) const {
  ListedObjects files;
  for (std::string url = fmt::format("{}/api/{}/{}/tree/{}?recursive=true", endpoint_, repository_.type,
                                     percent_encoded(repository_.id, "/"), commit);
       ;) {
    const Response response = ask(url);
    const std::size_t before = files.size();
    from_json(response, [&](const nlohmann::json& entries) {
      for (const nlohmann::json& entry : entries) {
        const std::string path = entry.at("path");
        entry.at("type") == "file" ? files[path] = {size_in(entry), commit} : files[path + '/'];
      }
    });
    const std::string link = next_page_of(response);
    if (link.empty()) return files;
    const std::optional<Url> next = Url::parse(link, url);
    if (!next || next->origin != Url::parse(url).value().origin || files.size() == before)
      fail(ErrorKind::io, {}, "the list of the repository's files leads to another host, or in a circle");
    url = next->text;
  }
}

Getter HubClient::getter(const std::string& name, const std::string& commit, const std::string& path) const {
  const std::string resolve = fmt::format(
      "{}/{}{}/resolve/{}/{}", endpoint_, repository_.type == "models" ? "" : repository_.type + '/',
      percent_encoded(repository_.id, "/"), commit, percent_encoded(path, "/"));
  const auto get = [client = *this, resolve, target = std::make_shared<Target>()](const Headers& headers,
                                                                                  const Receiver& receiver) {
    std::unique_lock lock(target->mutex);
    std::string url = target->url.empty() ? resolve : target->url;
    lock.unlock();
    for (;; url = resolve) {
      Request request = client.request_for(url);
      request.headers.insert(headers.begin(), headers.end());
      request.receiver = receiver;
      Response response = perform_following(request);
      if (response.is_ok()) {
        lock.lock();
        target->url = request.url;
      }
      if (url == resolve || response.status / 100 != 4 || response.is_transient()) return response;
    }
  };
  return {get, [client = *this, name](const Response& response) { return client.error_for(name, response); },
          /*is_immutable=*/true};
}

Error HubClient::error_for(const std::string& name, const Response& response) const {
  const std::string code = response.header("x-error-code");
  if (code == "RevisionNotFound")
    return {ErrorKind::not_found, name,
            fmt::format("the repository has no revision \"{}\"", repository_.revision)};
  if (response.has_status(404) || code == "RepoNotFound")
    return {ErrorKind::not_found, name,
            fmt::format("the Hub does not have it ({}), or hides it from a request with {}; check the name, "
                        "and for a private repository set HF_TOKEN",
                        response.summary(), credentials_)};
  if (response.has_status(401) || response.has_status(403))
    return {ErrorKind::io,
            name,
            fmt::format("the Hub denies access ({}) to a request with {}; set HF_TOKEN to a token that may "
                        "read it, and for a gated model accept its terms on its page",
                        response.summary(), credentials_),
            {},
            std::make_error_code(std::errc::permission_denied)};
  return {ErrorKind::io, name,
          fmt::format("cannot read from the Hub: {}; with HF_HUB_OFFLINE=1, only its local cache is used",
                      response.summary())};
}

}  // namespace ckpt::remote
