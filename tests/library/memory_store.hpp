// A store that keeps everything in memory, and whose writes can be made to fail.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <ranges>
#include <set>

#include "base/fail.hpp"
#include "io/locations.hpp"

namespace ckpt::test {

class MemoryStore final : public Store {
 public:
  /// Makes the file's folders too.
  void put(const std::string& name, std::string bytes) const {
    const std::scoped_lock lock(mutex_);
    add(absolute(name), {std::make_shared<std::string>(std::move(bytes)), std::to_string(++versions_)});
  }

  [[nodiscard]] std::optional<StoreEntry> stat(const std::string& name) const override {
    const std::scoped_lock lock(mutex_);
    const std::string key = absolute(name);
    if (folders_.contains(key))
      return StoreEntry{.kind = StoreEntry::Kind::folder, .version = "folder", .identity = key};
    if (!files_.contains(key)) return std::nullopt;
    const File& found = files_.at(key);
    return StoreEntry{.size = found.bytes->size(),
                      .version = found.version,
                      .content_stamp = found.version,
                      .identity = key};
  }

  [[nodiscard]] SourcePtr file(const std::string& name) const override {
    const std::scoped_lock lock(mutex_);
    if (!files_.contains(absolute(name))) fail(ErrorKind::not_found, name, "there is no such file");
    return memory_source(name, *files_.at(absolute(name)).bytes);
  }

  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override {
    return std::make_shared<Listed>(*this, name);
  }

  [[nodiscard]] std::unique_ptr<Transaction> begin(const std::string& folder,
                                                   const WriteRules& rules) const override {
    const std::scoped_lock lock(mutex_);
    const auto staged =
        rules.role == WriteRules::Role::alone ? std::make_shared<Files>() : shared_stage(absolute(folder));
    return std::make_unique<Staging>(*this, absolute(folder), staged, rules.role == WriteRules::Role::leader);
  }

  /// Once this many writes have succeeded, the store is full.
  mutable std::atomic<std::int64_t> writes_left = INT64_MAX;

 private:
  struct File {
    std::shared_ptr<std::string> bytes;
    std::string version;
  };
  using Files = std::map<std::string, File>;

  static std::string joined(const std::string& folder, const std::string& name) {
    return std::filesystem::path(folder) / name;
  }

  class Listed final : public Directory {
   public:
    Listed(const MemoryStore& store, std::string name) : store_(store), name_(std::move(name)) {}

    [[nodiscard]] std::string name() const override { return name_; }
    [[nodiscard]] SourcePtr file(const std::string& name) const override {
      return store_.file(joined(name_, name));
    }
    [[nodiscard]] DirectoryPtr folder(const std::string& name) const override {
      return store_.folder(joined(name_, name));
    }

    [[nodiscard]] Listing list() const override {
      const std::scoped_lock lock(store_.mutex_);
      const std::string key = store_.absolute(name_);
      if (!store_.folders_.contains(key)) fail(ErrorKind::not_found, name_, "there is no such folder");
      const auto own = [&](const auto& paths) {
        std::vector<std::string> names;
        for (const std::string& path : paths) {
          if (path != key && joined(key, base_name(path)) == path) names.push_back(base_name(path));
        }
        return names;
      };
      return {own(store_.files_ | std::views::keys), own(store_.folders_)};
    }

   private:
    const MemoryStore& store_;
    std::string name_;
  };

  class Sink final : public StagedFile {
   public:
    Sink(const MemoryStore& store, std::shared_ptr<std::string> bytes)
        : store_(store), bytes_(std::move(bytes)) {}

    void reserve(std::uint64_t size) override { bytes_->resize(size); }
    void finish() override {}

    void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
      if (--store_.writes_left < 0)
        fail_system({}, "write", std::make_error_code(std::errc::no_space_on_device));
      const std::scoped_lock lock(store_.mutex_);
      bytes_->resize(std::max(bytes_->size(), offset + bytes.size()));
      if (!bytes.empty()) std::memcpy(&bytes_->at(offset), bytes.data(), bytes.size());
    }

   private:
    const MemoryStore& store_;
    std::shared_ptr<std::string> bytes_;
  };

  class Staging final : public Transaction {
   public:
    Staging(const MemoryStore& store, std::string folder, std::shared_ptr<Files> files, bool is_leader)
        : store_(store), folder_(std::move(folder)), files_(std::move(files)), is_leader_(is_leader) {}
    Staging(const Staging&) = delete;
    Staging& operator=(const Staging&) = delete;

    ~Staging() override {
      const std::scoped_lock lock(store_.mutex_);
      if (is_leader_ && !is_kept_) store_.shared_stages_.erase(folder_);
    }

    std::unique_ptr<StagedFile> create(const std::string& name) override {
      const std::scoped_lock lock(store_.mutex_);
      const File& file =
          (*files_)[name] = {std::make_shared<std::string>(), std::to_string(++store_.versions_)};
      return std::make_unique<Sink>(store_, file.bytes);
    }

    void create_folder(const std::string& name) override { folders_.push_back(name); }
    bool link(const std::string& /*from*/, const std::string& /*to*/) override { return false; }

    void rename(const std::string& from, const std::string& to) override {
      files_->emplace(to, files_->at(from));
      discard(from);
    }

    void discard(const std::string& name) override {
      const std::scoped_lock lock(store_.mutex_);
      files_->erase(name);
    }

    [[nodiscard]] std::map<std::string, std::string> staged() const override {
      const std::scoped_lock lock(store_.mutex_);
      std::map<std::string, std::string> versions;
      for (const auto& [name, file] : *files_) versions.emplace(name, file.version);
      return versions;
    }

    [[nodiscard]] SourcePtr read_back(const std::string& name) const override {
      const std::scoped_lock lock(store_.mutex_);
      return memory_source(name, *files_->at(name).bytes);
    }

    void supersede(const std::string& name, const std::string& version) override {
      superseded_.emplace(name, version);
    }
    void lock() override { turn_ = std::unique_lock(store_.turns_); }
    void keep_on_failure(bool keeps) override { is_kept_ = keeps; }

    void commit(const std::string& /*last*/) override {
      const std::scoped_lock lock(store_.mutex_);
      for (const auto& [name, version] : superseded_) {
        if (store_.stat(joined(folder_, name)).value_or(StoreEntry()).version != version) fail_changed(name);
      }
      for (const std::string& name : *files_ | std::views::keys) {
        if (!superseded_.contains(name) && store_.stat(joined(folder_, name))) fail_exists(name);
      }
      for (const std::string& name : superseded_ | std::views::keys)
        store_.files_.erase(joined(folder_, name));
      for (const auto& [name, file] : *files_) store_.add(joined(folder_, name), file);
      for (const std::string& name : folders_) store_.add_folder(joined(folder_, name));
      is_kept_ = false;
    }

   private:
    const MemoryStore& store_;
    std::string folder_;
    std::shared_ptr<Files> files_;
    bool is_leader_;
    bool is_kept_ = false;
    std::vector<std::string> folders_;
    std::map<std::string, std::string> superseded_;
    std::unique_lock<std::mutex> turn_;
  };

  std::shared_ptr<Files> shared_stage(const std::string& folder) const {
    return shared_stages_.try_emplace(folder, std::make_shared<Files>()).first->second;
  }

  void add_folder(std::filesystem::path path) const {
    for (; folders_.insert(path).second; path = path.parent_path()) {
    }
  }

  void add(const std::string& key, File file) const {
    files_[key] = std::move(file);
    add_folder(std::filesystem::path(key).parent_path());
  }

  mutable std::recursive_mutex mutex_;
  mutable std::mutex turns_;
  mutable Files files_;
  mutable std::set<std::string> folders_ = {"/"};
  mutable std::map<std::string, std::shared_ptr<Files>> shared_stages_;
  mutable std::uint64_t versions_ = 0;
};

}  // namespace ckpt::test
