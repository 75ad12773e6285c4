#include "aws.hpp"

#include <chrono>
#include <future>
#include <mutex>

#include <aws/auth/credentials.h>
#include <aws/auth/signable.h>
#include <aws/auth/signing.h>
#include <aws/auth/signing_result.h>
#include <aws/common/string.h>
#include <aws/http/request_response.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <aws/io/tls_channel_handler.h>
#include <aws/sdkutils/aws_profile.h>

#include "base/environment.hpp"
#include "base/fail.hpp"
#include "io/call_scope.hpp"
#include "per_process.hpp"

namespace ckpt::remote {
namespace {

/// Gives a C object its release function.
template <typename T, typename Release>
std::shared_ptr<T> adopted(T* object, Release release) {
  return object == nullptr ? nullptr : std::shared_ptr<T>(object, release);
}

aws_allocator* allocator() {
  static std::once_flag once;
  std::call_once(once, aws_auth_library_init, aws_default_allocator());
  return aws_default_allocator();
}

aws_byte_cursor cursor_of(std::string_view text) {
  return aws_byte_cursor_from_array(text.data(), text.size());
}

std::string text_at(aws_byte_cursor cursor) {
  return {cursor.ptr, cursor.ptr + cursor.len};
}

std::shared_ptr<aws_string> aws_text(const std::string& text) {
  return adopted(aws_string_new_from_c_str(allocator(), text.c_str()), aws_string_destroy);
}

[[noreturn]] void fail_in_aws(std::string_view action) {
  fail(ErrorKind::io, {}, "cannot {}: {}", action, aws_error_str(aws_last_error()));
}

/// ~/.aws/config and ~/.aws/credentials, or the files that the environment names instead.
class Profiles {
 public:
  Profiles() {
    const auto read = [](auto path_of, aws_profile_source_type type) {
      const auto path = adopted(path_of(allocator(), nullptr), aws_string_destroy);
      return adopted(path ? aws_profile_collection_new_from_file(allocator(), path.get(), type) : nullptr,
                     aws_profile_collection_release);
    };
    config_ = read(aws_get_config_file_path, AWS_PST_CONFIG);
    merged_ = adopted(
        aws_profile_collection_new_from_merge(allocator(), config_.get(),
                                              read(aws_get_credentials_file_path, AWS_PST_CREDENTIALS).get()),
        aws_profile_collection_release);
    if (name_.empty()) name_ = "default";
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const aws_profile* active() const {
    return merged_ ? aws_profile_collection_get_profile(merged_.get(), aws_text(name_).get()) : nullptr;
  }
  [[nodiscard]] const aws_profile* services() const {
    return config_ ? aws_profile_collection_get_section(config_.get(), AWS_PROFILE_SECTION_TYPE_SERVICES,
                                                        aws_text(setting(active(), "services")).get())
                   : nullptr;
  }

  static std::string setting(const aws_profile* section, const std::string& key,
                             const std::string& inner_key = {}) {
    const aws_profile_property* property =
        section == nullptr ? nullptr : aws_profile_get_property(section, aws_text(key).get());
    if (property == nullptr) return {};
    const aws_string* value =
        inner_key.empty() ? aws_profile_property_get_value(property)
                          : aws_profile_property_get_sub_property(property, aws_text(inner_key).get());
    return value == nullptr ? "" : aws_string_c_str(value);
  }

 private:
  std::string name_ = first_variable({"AWS_PROFILE", "AWS_DEFAULT_PROFILE"});
  std::shared_ptr<aws_profile_collection> config_;
  std::shared_ptr<aws_profile_collection> merged_;
};

/// The thread on which aws-c-auth asks for the credentials of a role.
struct EventLoop {
  EventLoop() {
    aws_event_loop_group* loops = aws_event_loop_group_new_default(allocator(), 1, nullptr);
    const aws_host_resolver_default_options resolving{.max_entries = 4, .el_group = loops};
    const aws_client_bootstrap_options options{
        .event_loop_group = loops, .host_resolver = aws_host_resolver_new_default(allocator(), &resolving)};
    bootstrap = aws_client_bootstrap_new(allocator(), &options);
  }

  aws_client_bootstrap* bootstrap = nullptr;
};

using Credentials = std::shared_ptr<const aws_credentials>;

class ChainSigner final : public Signer {
 public:
  explicit ChainSigner(std::string certificates) : certificates_(std::move(certificates)) {}

  void sign(Request& request, const std::string& region) override {
    const std::size_t host = request.url.find("://") + 3;
    const std::size_t path = request.url.find('/', host);
    request.headers["host"] = request.url.substr(host, path - host);
    const auto message = adopted(aws_http_message_new_request(allocator()), aws_http_message_release);
    aws_http_message_set_request_method(message.get(), cursor_of(request.method));
    aws_http_message_set_request_path(message.get(), cursor_of(std::string_view(request.url).substr(path)));
    for (const auto& [name, value] : request.headers)
      aws_http_message_add_header(message.get(), {cursor_of(name), cursor_of(value)});

    const Credentials credentials = current();
    aws_signing_config_aws config{.config_type = AWS_SIGNING_CONFIG_AWS,
                                  .algorithm = AWS_SIGNING_ALGORITHM_V4,
                                  .signature_type = AWS_ST_HTTP_REQUEST_HEADERS,
                                  .region = cursor_of(region),
                                  .service = cursor_of("s3"),
                                  // The signed Content-MD5 covers the body.
                                  .signed_body_value = g_aws_signed_body_value_unsigned_payload,
                                  .signed_body_header = AWS_SBHT_X_AMZ_CONTENT_SHA256,
                                  .credentials = credentials.get()};
    aws_date_time_init_now(&config.date);
    // With the credentials at hand, this is called before aws_sign_request_aws returns.
    const auto apply = [](aws_signing_result* result, int error, void* signed_message) {
      if (error == 0)
        aws_apply_signing_result_to_http_request(static_cast<aws_http_message*>(signed_message), allocator(),
                                                 result);
    };
    const auto signable =
        adopted(aws_signable_new_http_request(allocator(), message.get()), aws_signable_destroy);
    aws_sign_request_aws(allocator(), signable.get(),
                         reinterpret_cast<const aws_signing_config_base*>(&config), apply, message.get());
    const std::size_t unsigned_count = request.headers.size();
    for (std::size_t index = unsigned_count; index < aws_http_message_get_header_count(message.get());
         ++index) {
      aws_http_header header{};
      aws_http_message_get_header(message.get(), &header, index);
      request.headers.emplace(text_at(header.name), text_at(header.value));
    }
    if (request.headers.size() == unsigned_count) fail_in_aws("sign the request");
  }

  std::string credentials() override {
    const std::string key = text_at(aws_credentials_get_access_key_id(current().get()));
    const bool is_from_variables = key == first_variable({"AWS_ACCESS_KEY_ID"});
    return fmt::format("the access key that ends in {}, from {}",
                       key.substr(key.size() - std::min<std::size_t>(key.size() / 2, 4)),
                       is_from_variables ? "AWS_ACCESS_KEY_ID"
                       : profiles_.active() != nullptr
                           ? fmt::format("the profile {} or this machine's role", profiles_.name())
                           : "this machine's role");
  }

  void renew() override {
    const std::scoped_lock lock(mutex_);
    credentials_.reset();
  }

 private:
  using Clock = std::chrono::system_clock;

  Credentials current() {
    const std::scoped_lock lock(mutex_);
    if (credentials_ && Clock::now() < renewal_) return credentials_;
    // If renewing fails, the old ones serve for as long as they last.
    if (Credentials fresh = from_chain()) credentials_ = std::move(fresh);
    if (!credentials_) fail_without_credentials();
    const std::uint64_t expiry = aws_credentials_get_expiration_timepoint_seconds(credentials_.get());
    const std::chrono::seconds now =
        std::chrono::duration_cast<std::chrono::seconds>(Clock::now().time_since_epoch());
    const std::chrono::seconds left = std::chrono::seconds(std::min<std::uint64_t>(expiry, UINT32_MAX)) - now;
    renewal_ = Clock::now() + std::max<std::chrono::seconds>(
                                  {left - std::chrono::minutes(15), left / 2, std::chrono::seconds(1)});
    return credentials_;
  }

  [[nodiscard]] Credentials from_chain() const {
    // The chain would go on to the machine's role, which is another identity than the one that was asked for.
    if (profiles_.active() == nullptr && profiles_.name() != "default")
      bad_request("the environment names the AWS profile \"{}\", which does not exist", profiles_.name());
    aws_tls_ctx_options tls_options{};
    aws_tls_ctx_options_init_default_client(&tls_options, allocator());
    if (!certificates_.empty())
      aws_tls_ctx_options_override_default_trust_store_from_path(&tls_options, nullptr,
                                                                 certificates_.c_str());
    const auto tls = adopted(aws_tls_client_ctx_new(allocator(), &tls_options), aws_tls_ctx_release);
    aws_tls_ctx_options_clean_up(&tls_options);
    if (!tls) fail_in_aws("use the certificates in " + certificates_);
    static constexpr proxy_env_var_settings kProxies{.env_var_type = AWS_HPEV_ENABLE};
    const aws_credentials_provider_chain_default_options options{
        .bootstrap = per_process<EventLoop>().bootstrap,
        .tls_ctx = tls.get(),
        .profile_name_override = cursor_of(profiles_.name()),
        .proxy_ev_settings = &kProxies};
    const auto chain = adopted(aws_credentials_provider_new_chain_default(allocator(), &options),
                               aws_credentials_provider_release);
    if (!chain) fail_in_aws("look for AWS credentials");

    auto promise = std::make_unique<std::promise<Credentials>>();
    std::future<Credentials> found = promise->get_future();
    const auto deliver = [](aws_credentials* credentials, int /*error*/, void* waiting) {
      if (credentials != nullptr) aws_credentials_acquire(credentials);
      std::unique_ptr<std::promise<Credentials>>(static_cast<std::promise<Credentials>*>(waiting))
          ->set_value(adopted(credentials, aws_credentials_release));
    };
    if (aws_credentials_provider_get_credentials(chain.get(), deliver, promise.release()) != AWS_OP_SUCCESS)
      fail_in_aws("look for AWS credentials");
    while (found.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready)
      CallScope::current().throw_if_cancelled();
    return found.get();
  }

  [[noreturn]] void fail_without_credentials() const {
    const auto has = [&](const char* key) { return !Profiles::setting(profiles_.active(), key).empty(); };
    if (has("role_arn") || !first_variable({"AWS_ROLE_ARN"}).empty())
      throw Error(ErrorKind::io, {},
                  fmt::format("cannot assume the role that AWS_ROLE_ARN or the profile {} names; set "
                              "AWS_REGION, and see whether `aws sts get-caller-identity` works",
                              profiles_.name()),
                  {}, std::make_error_code(std::errc::permission_denied));
    const std::string text =
        has("sso_session") || has("sso_start_url")
            ? fmt::format(
                  "the profile {0} uses SSO, which ckpt cannot sign in to; first run `eval $(aws configure "
                  "export-credentials --profile {0} --format env)`",
                  profiles_.name())
            : fmt::format(
                  "found no AWS credentials in AWS_ACCESS_KEY_ID, in the profile {} or in a role of this "
                  "machine; set them as for the AWS CLI",
                  profiles_.name());
    throw Error(ErrorKind::io, {}, text, {{Action::skip_signing, "if the bucket is public"}},
                std::make_error_code(std::errc::permission_denied));
  }

  std::string certificates_;
  Profiles profiles_;
  std::mutex mutex_;
  Credentials credentials_;
  Clock::time_point renewal_;
};

}  // namespace

AwsProfile read_aws_profile() {
  const Profiles profiles;
  const aws_profile* own = profiles.active();
  const std::string of_service = Profiles::setting(profiles.services(), "s3", "endpoint_url");
  return {Profiles::setting(own, "region"),
          of_service.empty() ? Profiles::setting(own, "endpoint_url") : of_service,
          Profiles::setting(own, "s3", "addressing_style"), Profiles::setting(own, "ca_bundle")};
}

std::shared_ptr<Signer> default_signer(const std::string& certificates) {
  return std::make_shared<ChainSigner>(certificates);
}

}  // namespace ckpt::remote
