// A staged file is a multipart upload that is not completed, which nobody can see. In a collection, whose
// files are read back and renamed, it is an object under a hidden key, which the commit copies on the server.
#include "s3_transaction.hpp"

#include <algorithm>
#include <ranges>

#include <nlohmann/json.hpp>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "exec/executor.hpp"
#include "grace_period.hpp"
#include "io/call_scope.hpp"
#include "remote_file.hpp"
#include "s3_upload.hpp"

namespace ckpt::remote {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PendingObject, key, mark, upload, part_tags, bytes, size)  // NOLINT(*)

namespace {

using Names = std::vector<std::string>;

template <typename Job>
void in_parallel(std::size_t count, const Job& job) {
  Executor({.threads = 16, .memory = UINT64_MAX})
      .run(count, [&](std::size_t index, Workspace& /*workspace*/) { job(index); });
}

class S3Transaction final : public Transaction {
 public:
  S3Transaction(std::shared_ptr<const RemoteStore> store, std::shared_ptr<S3Client> client,
                std::string prefix, const WriteRules& rules)
      : store_(std::move(store)),
        client_(std::move(client)),
        prefix_(std::move(prefix)),
        is_collection_(rules.is_collection) {}
  S3Transaction(const S3Transaction&) = delete;
  S3Transaction& operator=(const S3Transaction&) = delete;

  ~S3Transaction() override {
    uploaders_.stop();
    const GracePeriod grace;
    for (const PendingObject& hidden : hidden_) withdraw(*client_, hidden, /*may_be_complete=*/true);
    if (is_kept_) return;
    const Names names = staged_names();
    const Call call = CallScope::current();
    const CallScope executor_does_not_throw({});
    in_parallel(names.size(), [&](std::size_t index) {
      const CallScope scope(call);
      const File& file = files_.at(names[index]);
      withdraw(*client_, file.upload->object,
               file.was_completing && !has_replaced_ && !superseded_.contains(names[index]));
    });
  }

  std::unique_ptr<StagedFile> create(const std::string& name) override {
    discard(name);
    const auto upload = std::make_shared<Upload>();
    upload->object.mark = random_mark();
    upload->object.key =
        prefix_ + (is_collection_ ? fmt::format(".ckpt-{}.partial", upload->object.mark) : name);
    const std::scoped_lock lock(mutex_);
    files_[name] = {upload};
    return uploading_sink(*client_, uploaders_, upload);
  }

  void create_folder(const std::string& name) override { folders_.push_back(name + '/'); }
  bool link(const std::string& /*from*/, const std::string& /*to*/) override { return false; }

  void rename(const std::string& from, const std::string& to) override {
    require_collection();
    discard(to);
    files_[to] = std::move(files_.extract(from).mapped());
  }

  void discard(const std::string& name) override {
    std::unique_lock lock(mutex_);
    if (!files_.contains(name)) return;
    lock.unlock();
    uploaders_.wait();
    lock.lock();
    withdraw(*client_, files_.extract(name).mapped().upload->object, /*may_be_complete=*/false);
  }

  [[nodiscard]] std::map<std::string, std::string> staged() const override {
    std::map<std::string, std::string> versions;
    for (const auto& [name, file] : files_) versions.emplace(name, file.version);
    return versions;
  }

  [[nodiscard]] SourcePtr read_back(const std::string& name) const override {
    require_collection();
    uploaders_.wait();
    File& file = files_.at(name);
    const PendingObject& object = file.upload->object;
    const std::string url = client_->url_of(prefix_ + name);
    if (object.size == object.bytes.size()) return memory_source(url, object.bytes);
    store_hidden(file);
    return remote_file(
        std::make_shared<Download>(url, s3_getter(client_, object.key), object.size, file.version));
  }

  void supersede(const std::string& name, const std::string& version) override {
    superseded_.insert_or_assign(name, version);
  }

  /// There is no lock. The caller gets to see the folder as it is now, and conditional writes do the rest.
  void lock() override {
    uploaders_.wait();
    store_->forget();
  }

  void keep_on_failure(bool keeps) override { is_kept_ = keeps; }
  [[nodiscard]] bool can_resume() const override { return false; }

  [[nodiscard]] std::string hand_over() override {
    uploaders_.wait();
    std::map<std::string, PendingObject> objects;
    for (const auto& [name, file] : files_) objects.emplace(name, file.upload->object);
    std::string text;
    nlohmann::json::to_cbor(objects, text);
    return text;
  }

  void adopt(const std::string& handed_over) override {
    if (handed_over.empty()) return;
    for (auto& [name, object] :
         nlohmann::json::from_cbor(handed_over).get<std::map<std::string, PendingObject>>())
      (files_[name].upload = std::make_shared<Upload>())->object = std::move(object);
  }

  void commit(const std::string& last) override {
    uploaders_.wait();
    add_empty_folders();
    for (auto& [name, file] : files_) {
      if (is_collection_ && file.upload->object.key != prefix_ + name) copy_to_own_key(name, file);
    }
    require_unchanged();
    CallScope::current().throw_if_cancelled();

    const bool is_one_for_one =
        files_.size() == 1 && superseded_.size() == 1 && superseded_.contains(files_.begin()->first);
    if (superseded_.empty() || is_one_for_one || is_collection_) {
      const GracePeriod grace;
      publish_all(last);
    } else {
      replace_folder(last);
    }
    is_kept_ = true;
  }

 private:
  struct File {
    std::shared_ptr<Upload> upload;
    std::string version;
    bool was_completing = false;
    bool is_published = false;
  };

  [[nodiscard]] Names staged_names() const {
    const auto names = files_ | std::views::keys;
    return {names.begin(), names.end()};
  }

  void require_collection() const {
    if (!is_collection_) unsupported("a file on its way to S3 can be neither read nor renamed");
  }

  void add_empty_folders() {
    for (const std::string& folder : folders_) {
      const auto next = files_.lower_bound(folder);
      if ((next == files_.end() || !next->first.starts_with(folder)) &&
          !store_->stat(client_->url_of(prefix_ + folder)))
        create(folder)->finish();
    }
  }

  void store_hidden(File& file) const {
    if (!file.version.empty()) return;
    hidden_.push_back(file.upload->object);
    file.version = complete(*client_, file.upload->object, {});
    hidden_.back().upload = file.upload->object.upload = {};
  }

  void copy_to_own_key(const std::string& name, File& file) {
    PendingObject& object = file.upload->object;
    if (object.size > object.bytes.size()) store_hidden(file);
    const std::string hidden_key = std::exchange(object.key, prefix_ + name);
    if (object.size == object.bytes.size()) return;
    // A part is copied in silence, which must not last long enough to look like a stall.
    const std::uint64_t part_size =
        std::max<std::uint64_t>(64 * kMiB, divide_up<std::uint64_t>(object.size, 10'000));
    object.upload = start_upload(*client_, object.key, object.mark);
    Names tags(divide_up(object.size, part_size));
    in_parallel(tags.size(), [&](std::size_t index) {
      tags[index] = copy_part(*client_, object, index + 1, hidden_key, index * part_size,
                              std::min((index + 1) * part_size, object.size));
    });
    object.part_tags.clear();
    for (const std::string& tag : tags) object.part_tags.emplace(object.part_tags.size() + 1, tag);
  }

  /// Not every server honours conditional writes, and a folder has to be refused before any of it is changed.
  void require_unchanged() const {
    std::map<std::string, std::string> expected = superseded_;
    for (const auto& [name, file] : files_) {
      expected.try_emplace(name);
      if (file.is_published) expected.erase(name);
    }
    const std::optional<ListedObjects> listed =
        expected.size() > 3 ? client_->list(prefix_, /*is_deep=*/true, 100) : std::nullopt;
    for (const auto& [name, version] : expected) {
      const std::string now = !listed                  ? version_now(name)
                              : listed->contains(name) ? listed->at(name).version
                                                       : "";
      if (now != version)
        version.empty() ? fail_exists(client_->url_of(prefix_ + name))
                        : fail_changed(client_->url_of(prefix_ + name));
    }
  }

  [[nodiscard]] std::string version_now(const std::string& name) const {
    const Response head = client_->send({.method = "HEAD", .key = prefix_ + name});
    // Where one may list only a prefix, a missing object gives 403.
    if (!head.is_ok() && !head.has_status(404) && !head.has_status(403))
      throw client_->error_for(prefix_ + name, "write", head);
    return head.is_ok() ? bare_tag(head.header("etag")) : "";
  }

  /// All old files go before any new one appears, so that the folder never holds a mixture.
  void replace_folder(const std::string& last) {
    const CallScope uninterrupted({});
    claim_old_files();
    has_replaced_ = true;
    try {
      if (superseded_.erase(last) > 0) remove_object(*client_, prefix_ + last);
      const auto others = superseded_ | std::views::keys;
      const Names names(others.begin(), others.end());
      in_parallel(names.size(), [&](std::size_t index) { remove_object(*client_, prefix_ + names[index]); });
      superseded_.clear();
      publish_all(last);
    } catch (const Error& error) {
      throw with_context(error, {},
                         "the old folder is gone and the new one is incomplete, so run the command again");
    }
  }

  /// Deleting has no condition, so of two writers the slower would delete the other's new files. Only one of
  /// them can overwrite the largest old file, which is the least likely to come back with the same bytes.
  void claim_old_files() {
    const auto& [name, version] = *std::ranges::max_element(superseded_, {}, [&](const auto& old) {
      return store_->stat(client_->url_of(prefix_ + old.first)).value_or(StoreEntry()).size;
    });
    const std::string mark = random_mark();
    complete(*client_, {.key = prefix_ + name, .mark = mark, .bytes = mark}, version);
  }

  /// A file that replaces another, such as a list of sums, may name the new ones, and so comes after them.
  void publish_all(const std::string& last) {
    store_->forget();
    Names names = staged_names();
    const bool has_last = std::erase(names, last) > 0;
    const auto replacing = std::ranges::stable_partition(
        names, [&](const std::string& name) { return !superseded_.contains(name); });
    const std::size_t new_count = names.size() - replacing.size();
    // Of two writers that race, the one that gets the first file gets them all.
    if (new_count > 0) publish(names.front());
    in_parallel(new_count, [&](std::size_t index) { publish(names[index]); });
    for (const std::string& name : replacing) {
      publish(name);
      has_replaced_ = true;
    }
    if (has_last) publish(last);
  }

  void publish(const std::string& name) {
    File& file = files_.at(name);
    if (file.is_published) return;
    file.was_completing = true;
    file.version =
        complete(*client_, file.upload->object, superseded_.contains(name) ? superseded_.at(name) : "");
    file.upload->object.upload.clear();
    file.is_published = true;
  }

  std::shared_ptr<const RemoteStore> store_;
  std::shared_ptr<S3Client> client_;
  std::string prefix_;
  bool is_collection_;
  bool is_kept_ = false;
  /// Once something old is gone, taking back the new files would lose both.
  bool has_replaced_ = false;
  std::mutex mutex_;
  mutable std::map<std::string, File> files_;
  mutable std::vector<PendingObject> hidden_;
  Names folders_;
  std::map<std::string, std::string> superseded_;
  mutable Uploaders uploaders_;
};

}  // namespace

std::unique_ptr<Transaction> begin_s3_transaction(std::shared_ptr<const RemoteStore> store,
                                                  std::shared_ptr<S3Client> client, std::string prefix,
                                                  const WriteRules& rules) {
  return std::make_unique<S3Transaction>(std::move(store), std::move(client), std::move(prefix), rules);
}

}  // namespace ckpt::remote
