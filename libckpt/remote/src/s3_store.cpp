// One bucket of S3, or of a server that is compatible with it.
#include "base/fail.hpp"
#include "io/call_scope.hpp"
#include "io/file_set.hpp"
#include "remote_file.hpp"
#include "s3_objects.hpp"
#include "s3_transaction.hpp"
#include "stores.hpp"

namespace ckpt::remote {
namespace {

constexpr std::string_view kS3Scheme = "s3://";
/// A page has up to 1,000 entries. A larger tree is listed level by level.
constexpr int kMostPagesOfTree = 10;
constexpr int kMostPagesOfFolder = 200;

class S3Store final : public RemoteStore {
 public:
  S3Store(std::string root, bool is_anonymous) : root_(std::move(root)), is_anonymous_(is_anonymous) {}

  [[nodiscard]] std::unique_ptr<Transaction> begin(const std::string& folder,
                                                   const WriteRules& rules) const override {
    return in_file(rules.name, [&] {
      return begin_s3_transaction(shared_from_this(), client(), prefix_of(absolute(folder)), rules);
    });
  }

 private:
  /// It is made at the first request, by when the call's options are known.
  std::shared_ptr<S3Client> client() const {
    const std::scoped_lock lock(client_mutex_);
    if (!client_)
      client_ = std::make_shared<S3Client>(root_.substr(kS3Scheme.size()),
                                           is_anonymous_ || CallScope::current().is_anonymous);
    return client_;
  }

  [[nodiscard]] bool is_own(const std::string& name) const { return (name + '/').starts_with(root_ + '/'); }

  [[nodiscard]] std::string key_of(const std::string& name) const {
    std::string key = name.substr(std::min(root_.size() + 1, name.size()));
    if (!is_own(name) || (!key.empty() && !is_plain_relative_path(key)))
      bad_request("the key must have no empty level, and none that is . or ..");
    return key;
  }

  [[nodiscard]] std::string prefix_of(const std::string& folder) const {
    return folder == root_ ? "" : key_of(folder) + '/';
  }

  void look_up(const std::string& name) const override {
    if (!is_own(name)) return;
    try {
      // An empty object may only mark a folder.
      if (name != root_ && probe(name, s3_getter(client(), key_of(name))) && file(name)->size() > 0) return;
    } catch (const Error& error) {
      if (error.code() != std::errc::permission_denied || !is_missing_from_listing(key_of(name))) throw;
    }
    try {
      const std::optional<ListedObjects> tree =
          client()->list(prefix_of(name), /*is_deep=*/true, kMostPagesOfTree);
      if (tree) add_listing(name, *tree, /*is_deep=*/true);
      if (!tree || name == root_) add_folder(name);
    } catch (const Error& error) {
      // A public bucket may give out its objects and no listing. It has said that there is no such object.
      if (error.code() != std::errc::permission_denied || name == root_) throw;
    }
  }

  /// To someone who may list only some prefixes, S3 says 403 for a key that does not exist.
  [[nodiscard]] bool is_missing_from_listing(const std::string& key) const {
    try {
      const std::optional<ListedObjects> alike = client()->list(key, /*is_deep=*/false, kMostPagesOfTree);
      return alike && !alike->contains("");
    } catch (const Error& error) {
      if (error.code() != std::errc::permission_denied) throw;
      return false;
    }
  }

  void look_into(const std::string& folder) const override {
    if (!is_own(folder)) return;
    const std::optional<ListedObjects> entries =
        client()->list(prefix_of(folder), /*is_deep=*/false, kMostPagesOfFolder);
    if (!entries) unsupported("the folder has more than {},000 entries", kMostPagesOfFolder);
    add_listing(folder, *entries, /*is_deep=*/false);
    if (folder == root_) add_folder(folder);
  }

  [[nodiscard]] SourcePtr open(const std::string& name, const ObjectFacts& facts) const override {
    return remote_file(std::make_shared<Download>(name, s3_getter(client(), key_of(name), facts.version),
                                                  facts.size, facts.version));
  }

  [[nodiscard]] Error missing(const std::string& name) const override {
    return client()->error_for(name.substr(std::min(root_.size() + 1, name.size())), "find", {.status = 404});
  }

  std::string root_;
  bool is_anonymous_;
  mutable std::mutex client_mutex_;
  mutable std::shared_ptr<S3Client> client_;
};

}  // namespace

Location s3_location(const std::string& url, bool is_anonymous) {
  return {std::make_shared<S3Store>(url.substr(0, url.find('/', kS3Scheme.size())), is_anonymous), url};
}

}  // namespace ckpt::remote
