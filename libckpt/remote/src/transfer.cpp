// All that touches the network. The fuzz targets are linked with a stand-in for this file.
#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include <curl/curl.h>

#include "ckpt/version.hpp"

#include "base/bytes.hpp"
#include "base/environment.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "http.hpp"
#include "io/call_scope.hpp"
#include "per_process.hpp"

namespace ckpt::remote {
namespace {

using Handle = std::unique_ptr<CURL, void (*)(CURL*)>;

/// Each handle keeps its connections open for the next request.
class IdleHandles {
 public:
  IdleHandles() { curl_global_init(CURL_GLOBAL_DEFAULT); }

  Handle take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return {curl_easy_init(), curl_easy_cleanup};
    Handle handle = std::move(idle_.back());
    idle_.pop_back();
    return handle;
  }

  void give_back(Handle handle) {
    curl_easy_reset(handle.get());
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(handle));
  }

 private:
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

Response::Failure failure_of(CURLcode code) {
  switch (code) {
    case CURLE_OK: return Response::Failure::none;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_URL_MALFORMAT: return Response::Failure::unreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE: return Response::Failure::untrusted;
    default: return Response::Failure::broken;
  }
}

class Transfer {
 public:
  explicit Transfer(const Request& request) : request_(request) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  ~Transfer() {
    per_process<IdleHandles>().give_back(std::move(handle_));
    curl_slist_free_all(header_lines_);
  }

  Response run() {
    set_up_connection();
    set_up_message();
    CURLcode code = curl_easy_perform(handle_.get());
    if (was_lost_) code = CURLE_GOT_NOTHING;
    if (thrown_) std::rethrow_exception(thrown_);
    call_.throw_if_cancelled();
    read_head();
    response_.failure = failure_of(code);
    // A server that refuses an upload may close the connection right after its answer.
    if (response_.status / 100 == 4) response_.failure = Response::Failure::none;
    response_.failure_text =
        code == CURLE_ABORTED_BY_CALLBACK ? "the server has stopped answering" : curl_easy_strerror(code);
    return std::move(response_);
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  void set_up_connection() {
    constexpr long kUsualPatience = 20;
    const long patience = parse_number<long>(first_variable({"CKPT_HTTP_TIMEOUT"})).value_or(kUsualPatience);
    set(CURLOPT_URL, request_.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    // HTTP/2 would put all requests on one connection, and stores limit the speed of each.
    set(CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, patience);
    patience_ = std::chrono::seconds(patience);
    set(CURLOPT_BUFFERSIZE, long{128 * kKiB});
    set(CURLOPT_UPLOAD_BUFFERSIZE, long{128 * kKiB});
    const std::string certificates =
        request_.certificates.empty() ? system_certificates() : request_.certificates;
    if (!certificates.empty()) set(CURLOPT_CAINFO, certificates.c_str());
    const std::string folder = first_variable({"SSL_CERT_DIR"});
    set(CURLOPT_CAPATH, folder.empty() ? nullptr : folder.c_str());
    // libcurl reads the other proxy variables itself, but this one only in lower case.
    if (const std::string proxy = first_variable({"http_proxy", "HTTP_PROXY"});
        !proxy.empty() && request_.url.starts_with("http:"))
      set(CURLOPT_PROXY, proxy.c_str());
    set(CURLOPT_PREREQFUNCTION, &Transfer::on_connection);
    set(CURLOPT_PREREQDATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_progress);
    set(CURLOPT_XFERINFODATA, this);
  }

  void set_up_message() {
    Headers headers = request_.headers;
    headers.insert({{"accept-encoding", "identity"}, {"user-agent", fmt::format("ckpt/{}", version())}});
    for (const auto& [name, value] : headers) {
      if (value.find_first_of("\r\n") != std::string::npos)
        bad_request("the value for the HTTP header {} has a line break", name);
      header_lines_ = curl_slist_append(header_lines_, fmt::format("{}: {}", name, value).c_str());
    }
    header_lines_ = curl_slist_append(header_lines_, "Expect:");  // which would cost a round trip
    set(CURLOPT_HTTPHEADER, header_lines_);
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_bytes);
    set(CURLOPT_WRITEDATA, this);
    if (request_.body) {
      set(CURLOPT_UPLOAD, 1L);
      set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request_.body->size()));
      set(CURLOPT_READFUNCTION, &Transfer::on_room);
      set(CURLOPT_READDATA, this);
    }
    set(CURLOPT_NOBODY, request_.method == "HEAD" ? 1L : 0L);
    set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
  }

  void read_head() {
    if (response_.status != 0) return;
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(handle_.get(), CURLH_HEADER, -1, header)) != nullptr;) {
      std::string name = header->name;
      std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
      response_.headers.emplace(name, header->value);
    }
  }

  /// No exception may pass through libcurl.
  template <typename Step>
  bool succeeds(const Step& step) {
    try {
      step();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_;
  }

  void take(std::string_view bytes) {
    constexpr std::size_t kLongestBody = 64 * kMiB;
    read_head();
    if (request_.receiver && response_.status / 100 == 2) {
      request_.receiver(response_, bytes_of(bytes));
    } else if (response_.body.append(bytes).size() > kLongestBody) {
      fail(ErrorKind::io, {}, "the server's reply is longer than {}", size_text(kLongestBody));
    }
  }

  static std::size_t on_bytes(const char* bytes, std::size_t /*one*/, std::size_t size, Transfer* self) {
    return self->succeeds([&] { self->take({bytes, size}); }) ? size : 0;
  }

  static std::size_t on_room(std::byte* room, std::size_t /*one*/, std::size_t size, Transfer* self) {
    const ByteSource& body = *self->request_.body;
    size = std::min<std::uint64_t>(size, body.size() - self->sent_);
    const bool is_read =
        self->succeeds([&] { body.read(std::exchange(self->sent_, self->sent_ + size), {room, size}); });
    return is_read ? size : CURL_READFUNC_ABORT;
  }

  /// When a reused connection dies, libcurl sends the request again unasked. The server may have acted on the
  /// first.
  static int on_connection(Transfer* self, char* /*address*/, char* /*own_address*/, int /*port*/,
                           int /*own_port*/) {
    self->was_lost_ = std::exchange(self->was_sent_, true) && self->request_.body;
    return self->was_lost_ ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
  }

  static int on_progress(Transfer* self, curl_off_t /*due*/, curl_off_t received, curl_off_t /*to_send*/,
                         curl_off_t sent) {
    if (std::exchange(self->moved_, received + sent) != received + sent) self->moved_at_ = Clock::now();
    return self->call_.is_cancelled() || Clock::now() - self->moved_at_ > self->patience_ ? 1 : 0;
  }

  using Clock = std::chrono::steady_clock;

  const Request& request_;
  Call call_ = CallScope::current();
  Handle handle_ = per_process<IdleHandles>().take();
  curl_slist* header_lines_ = nullptr;
  Response response_;
  bool was_sent_ = false;
  bool was_lost_ = false;
  std::uint64_t sent_ = 0;
  curl_off_t moved_ = 0;
  Clock::time_point moved_at_ = Clock::now();
  std::chrono::seconds patience_{};
  std::exception_ptr thrown_;
};

}  // namespace

Response perform(const Request& request) {
  return Transfer(request).run();
}

void pause_for(std::chrono::duration<double> wait) {
  for (const auto start = std::chrono::steady_clock::now();
       std::chrono::steady_clock::now() - start < wait;) {
    CallScope::current().throw_if_cancelled();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace ckpt::remote
