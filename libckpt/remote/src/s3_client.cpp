#include "s3_client.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include <openssl/evp.h>

#include "base/bytes.hpp"
#include "base/environment.hpp"
#include "base/fail.hpp"
#include "retries.hpp"
#include "url.hpp"

namespace ckpt::remote {
namespace {

/// In Base64. Every S3-compatible server checks this header, which is not true of the newer checksums.
std::string content_md5(const ByteSource& body) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit(context.get(), EVP_md5()) != 1)
    unsupported("this system's OpenSSL has no MD5, which uploads need");
  std::array<std::byte, 64 * kKiB> buffer;  // NOLINT(*-member-init): it is filled before each use
  for (std::uint64_t done = 0; done < body.size(); done += buffer.size()) {
    const std::span<std::byte> block =
        std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), body.size() - done));
    body.read(done, block);
    EVP_DigestUpdate(context.get(), block.data(), block.size());
  }
  std::array<unsigned char, 16> digest{};
  std::array<unsigned char, 25> text{};
  EVP_DigestFinal(context.get(), digest.data(), nullptr);
  return {text.begin(), text.begin() + EVP_EncodeBlock(text.data(), digest.data(), digest.size())};
}

/// It becomes a part of a host's name.
bool is_host_label(std::string_view text) {
  return !text.empty() &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

/// A 200 may still fail in its body, since its status was sent before the work was done.
void find_failure_in_body(const S3Request& request, Response& response) {
  if (!response.is_ok() || request.receiver || request.method == "HEAD" || request.method == "DELETE") return;
  const bool needs_body = request.method != "PUT" || request.headers.contains("x-amz-copy-source");
  if (const std::string root = parse_xml(response.body).name; root == "Error" || (needs_body && root.empty()))
    response.status = 500;
}

std::string key_in(const Element& page, const std::string& text) {
  if (page.text_of("EncodingType") != "url") return text;
  std::string spaced = text;
  std::ranges::replace(spaced, '+', ' ');
  return percent_decoded(spaced);
}

}  // namespace

std::string error_code_of(const Response& response) {
  const std::string code = parse_xml(response.body).text_of("Code");
  // The rest of an error's body may repeat the request's signature and token.
  return code.size() < 64 && std::ranges::all_of(
                                 code, [](unsigned char letter) { return std::isalnum(letter) != 0; })
             ? code
             : "";
}

S3Client::S3Client(std::string bucket, bool is_anonymous)
    : bucket_(std::move(bucket)), settings_(read_aws_profile()) {
  const auto prefer = [](std::string& setting, std::string variable) {
    if (!variable.empty()) setting = std::move(variable);
  };
  prefer(settings_.region, first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}));
  prefer(settings_.endpoint, first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}));
  prefer(settings_.certificates, first_variable({"AWS_CA_BUNDLE"}));
  if (first_variable({"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"}) == "true") settings_.endpoint.clear();
  if (settings_.region.empty()) settings_.region = "us-east-1";
  if (settings_.certificates.empty()) settings_.certificates = system_certificates();
  if (!settings_.endpoint.empty()) {
    const std::optional<Url> url = Url::parse(settings_.endpoint);
    if (!url || !url->text.starts_with(url->origin.substr(0, url->origin.rfind(':'))))
      bad_request("the S3 endpoint that is configured is not an http or https address");
    settings_.endpoint = without_final_slashes(url->text);
  } else if (!is_host_label(settings_.region)) {
    bad_request("\"{}\" is not an AWS region", settings_.region);
  }
  if (bucket_.empty() || percent_encoded(bucket_) != bucket_ || bucket_.starts_with('.'))
    bad_request("the address must have the form s3://BUCKET/KEY");
  if (!is_anonymous) signer_ = default_signer(settings_.certificates);
}

std::string S3Client::address_of(const S3Request& request, const std::string& region) const {
  const bool is_aws = settings_.endpoint.empty();
  std::string url =
      is_aws ? fmt::format("https://s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "")
             : settings_.endpoint;
  // A certificate does not cover a bucket with dots in its name.
  const bool is_in_host = is_host_label(bucket_) && (settings_.addressing_style == "virtual" ||
                                                     (is_aws && settings_.addressing_style != "path"));
  is_in_host ? url.insert(url.find("://") + 3, bucket_ + '.') : url += '/' + bucket_;
  if (is_in_host || !request.key.empty()) url += '/' + percent_encoded(request.key, "/");
  for (char separator = '?'; const auto& [name, value] : request.query)
    url += fmt::format("{}{}={}", std::exchange(separator, '&'), name, percent_encoded(value));
  return url;
}

Response S3Client::attempt(const S3Request& request) {
  Headers headers = request.headers;
  if (request.body) headers["content-md5"] = content_md5(*request.body);
  for (int corrections = 0;; ++corrections) {
    std::unique_lock lock(region_mutex_);
    const std::string region = settings_.region;
    lock.unlock();
    Request sent{request.method,   address_of(request, region), headers, request.body,
                 request.receiver, settings_.certificates};
    if (signer_) signer_->sign(sent, region);
    Response response = perform(sent);
    find_failure_in_body(request, response);
    if (response.is_ok() || response.is_transient() || corrections == 2) return response;

    const std::string code = error_code_of(response);
    const std::string right = response.headers.contains("x-amz-bucket-region")
                                  ? response.header("x-amz-bucket-region")
                                  : parse_xml(response.body).text_of("Region");
    if ((response.status / 100 == 3 || response.status == 400) && is_host_label(right) && right != region) {
      lock.lock();
      settings_.region = right;
    } else if (signer_ &&
               (code == "ExpiredToken" || code == "InvalidToken" || code == "TokenRefreshRequired") &&
               corrections == 0) {
      signer_->renew();
    } else {
      // These say that the upload was damaged or too slow on its way.
      if (code == "RequestTimeout" || code == "BadDigest" || code == "IncompleteBody") response.status = 408;
      return response;
    }
  }
}

Response S3Client::send(const S3Request& request) {
  return with_retries([&] { return attempt(request); });
}

Response S3Client::require(const S3Request& request, std::string_view action) {
  Response response = send(request);
  if (!response.is_ok()) throw error_for(request.key, action, response);
  return response;
}

std::optional<ListedObjects> S3Client::list(const std::string& prefix, bool is_deep, int most_pages) {
  S3Request request{.query = {{"list-type", "2"}, {"prefix", prefix}, {"encoding-type", "url"}}};
  if (!is_deep) request.query["delimiter"] = "/";
  ListedObjects objects;
  for (int pages = 0; pages < most_pages; ++pages) {
    const Response response = send(request);
    const Element page = parse_xml(response.body);
    if (!response.is_ok() || page.name != "ListBucketResult") throw error_for(prefix, "list", response);
    for (const Element& entry : page.children) {
      if (entry.name != "Contents" && entry.name != "CommonPrefixes") continue;
      const std::string key = key_in(page, entry.text_of(entry.name == "Contents" ? "Key" : "Prefix"));
      if (key.starts_with(prefix))
        objects[key.substr(prefix.size())] = {parse_number<std::uint64_t>(entry.text_of("Size")).value_or(0),
                                              bare_tag(entry.text_of("ETag"))};
    }
    if (page.text_of("IsTruncated") != "true") return objects;
    request.query["continuation-token"] = page.text_of("NextContinuationToken");
  }
  return std::nullopt;
}

Error S3Client::error_for(const std::string& key, std::string_view action, const Response& response) const {
  const std::string code = error_code_of(response);
  const std::string answer = response.summary() + (code.empty() ? "" : " " + code);
  const std::string server =
      settings_.endpoint.empty() ? "AWS" : Url::parse(settings_.endpoint).value().origin;
  const std::string failed = fmt::format("cannot {} it at {}: {}", action, server, answer);
  if (!response.has_status(403) && !response.has_status(404)) return {ErrorKind::io, url_of(key), failed};
  const std::string used =
      fmt::format("{}, with {}", failed, signer_ ? signer_->credentials() : "no credentials");
  if (response.has_status(404))
    return {ErrorKind::not_found, url_of(key),
            fmt::format("{}; check the name of the {}, and AWS_ENDPOINT_URL", used,
                        code == "NoSuchBucket" ? "bucket" : "object")};
  const char* advice = code == "RequestTimeTooSkewed" ? "set this machine's clock"
                       : code == "SignatureDoesNotMatch" || code == "InvalidAccessKeyId"
                           ? "check the key and its secret, or choose others with AWS_PROFILE"
                           : "check the name, and that these credentials may list the bucket too, or choose "
                             "others with AWS_PROFILE";
  Remedies remedies;
  if (signer_ && action != "write") remedies.push_back({Action::skip_signing, "if the bucket is public"});
  return {ErrorKind::io, url_of(key), fmt::format("{}; {}", used, advice), remedies,
          std::make_error_code(std::errc::permission_denied)};
}

}  // namespace ckpt::remote
