// Files on any web server.
#include "base/fail.hpp"
#include "remote_store.hpp"
#include "stores.hpp"
#include "url.hpp"

namespace ckpt::remote {
namespace {

Error web_error(const std::string& name, const Response& response) {
  if (response.has_status(404))
    return {ErrorKind::not_found, name, "the server has no such file (HTTP 404); check the address"};
  if (!response.has_status(401) && !response.has_status(403))
    return {ErrorKind::io, name, "cannot read: " + response.summary()};
  return {ErrorKind::io,
          name,
          fmt::format("the server denies access ({}) with no credentials but those in the address; if it is "
                      "a signed link, it may have expired",
                      response.summary()),
          {},
          std::make_error_code(std::errc::permission_denied)};
}

/// A password and a query are kept here, and are in no name. An index's shards get them too.
class WebStore final : public RemoteStore {
 public:
  WebStore(std::string site, std::string user, std::string query)
      : site_(std::move(site)), user_(std::move(user)), query_(std::move(query)) {}

  [[nodiscard]] bool can_list() const override { return false; }
  [[nodiscard]] std::string inside(const std::string& folder, const std::string& path) const override {
    return folder + '/' + percent_encoded(path, "/");
  }

 private:
  void look_up(const std::string& name) const override {
    if (!name.starts_with(site_ + '/')) return;
    const std::size_t host = name.find("://") + 3;
    const std::optional<Url> url = Url::parse(name.substr(0, host) + user_ + name.substr(host) + query_);
    if (!url) bad_request("it is not a valid address");
    const auto get = [url = url->text](const Headers& headers, const Receiver& receiver) {
      Request request{.url = url, .headers = headers, .receiver = receiver};
      return perform_following(request);
    };
    probe(name, {get, [name](const Response& response) { return web_error(name, response); }});
  }

  void look_into(const std::string& /*folder*/) const override {}
  [[nodiscard]] SourcePtr open(const std::string& name, const ObjectFacts& /*facts*/) const override {
    throw missing(name);
  }
  [[nodiscard]] Error missing(const std::string& name) const override {
    if (name.ends_with('/') || name == site_)
      return {ErrorKind::unsupported, name,
              "a web server's folders cannot be listed; name a file, or the index of a model's shards"};
    return web_error(name, {.status = 404});
  }

  std::string site_;
  std::string user_;
  std::string query_;
};

}  // namespace

Location web_location(const std::string& url) {
  std::string name = url.substr(0, url.find('#'));
  const std::string query = name.substr(std::min(name.find('?'), name.size()));
  name.resize(name.size() - query.size());
  const std::size_t host = name.find("://") + 3;
  const std::string authority = name.substr(host, name.find('/', host) - host);
  const std::string user = authority.substr(0, authority.rfind('@') + 1);
  name.erase(host, user.size());
  return {std::make_shared<WebStore>(name.substr(0, name.find('/', host)), user, query), name};
}

}  // namespace ckpt::remote
