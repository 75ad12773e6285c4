#include "http.hpp"

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "io/locations.hpp"
#include "url.hpp"

namespace ckpt::remote {

bool Response::is_transient() const {
  if (failure != Failure::none) return failure != Failure::untrusted;
  return status == 408 || status == 429 || (status >= 500 && status != 501);
}

std::string Response::summary() const {
  if (failure == Failure::untrusted)
    return "the server's certificate is not trusted; if it is your own, name its authority's file in "
           "SSL_CERT_FILE";
  return failure != Failure::none ? failure_text : fmt::format("HTTP {}", status);
}

Response perform_following(Request& request) {
  constexpr int kMostRedirects = 10;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    Response response = perform(request);
    if (response.failure != Response::Failure::none || response.status / 100 != 3 ||
        response.header("location").empty())
      return response;
    const std::optional<Url> next = Url::parse(response.header("location"), request.url);
    if (!next || (request.url.starts_with("https:") && !next->text.starts_with("https:")))
      fail(ErrorKind::io, {}, "the server redirects to an address that is not valid, or not encrypted");
    if (next->origin != Url::parse(request.url).value_or(Url()).origin)
      request.headers.erase("authorization");
    request.url = next->text;
  }
  fail(ErrorKind::io, {}, "the server redirects more than {} times", kMostRedirects);
}

std::string system_certificates() {
  std::string named = first_variable({"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"});
  if (!named.empty()) return named;
  // A bundled libcurl would look where it was built.
  for (const char* usual : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                            "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (is_file(usual)) return usual;
  }
  return {};
}

}  // namespace ckpt::remote
