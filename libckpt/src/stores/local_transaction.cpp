#include "stores/local_transaction.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <random>
#include <ranges>
#include <set>

#include <fcntl.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "io/latency.hpp"
#include "stores/bucket_mounts.hpp"
#include "stores/local_files.hpp"
#include "stores/lock_file.hpp"
#include "stores/renames.hpp"
#include "stores/temporary.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

class LocalStagedFile final : public StagedFile {
 public:
  LocalStagedFile(int fd, std::string name, fs::path stage, bool sync)
      : descriptor_(fd, name, "create"), name_(std::move(name)), stage_(std::move(stage)), sync_(sync) {}

  void reserve(std::uint64_t size) override {
    // Finds a full disk before any work is done, and spares each write its block allocation.
    if (size == 0 || ::fallocate(descriptor_.get(), 0, 0, static_cast<off_t>(size)) == 0) return;
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
      fail_errno(name_, "reserve room for the output");
  }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    // A large write takes large pages, which a virtual machine may first have to get back from its host.
    // During a
    // download, that took twice as long as the download itself.
    const std::size_t piece = has_met_latency() ? 32 * kKiB : bytes.size();
    for (std::size_t done = 0; done < bytes.size(); done += piece)
      descriptor_.write_at(offset + done, bytes.subspan(done, std::min(piece, bytes.size() - done)));
    // Starting the disk now leaves the final sync little to wait for; that sync reports any failure.
    if (sync_ && bytes.size() >= 4096)
      ::sync_file_range(descriptor_.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes.size()),
                        SYNC_FILE_RANGE_WRITE);
    show_signs_of_life();
  }

  bool share_blocks(std::uint64_t offset, Place from, std::uint64_t size) override {
    const std::shared_ptr<const Descriptor> input = descriptor_of(*from.file);
    if (!input) return false;
    descriptor_.share_blocks(offset, *input, from.offset, size);
    return true;
  }

  void finish() override {
    if (sync_) descriptor_.sync();
    descriptor_.close();
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// Other machines take a hidden folder for abandoned once it has not been touched for a day.
  void show_signs_of_life() {
    if (Clock::now() - touched_.load() < std::chrono::minutes(1)) return;
    touched_ = Clock::now();
    ::utimensat(AT_FDCWD, stage_.c_str(), nullptr, 0);
  }

  Descriptor descriptor_;
  std::string name_;
  fs::path stage_;
  bool sync_;
  std::atomic<Clock::time_point> touched_ = Clock::now();
};

class LocalTransaction final : public Transaction {
 public:
  LocalTransaction(fs::path folder, const WriteRules& rules, const Access& access)
      : folder_(std::move(folder)), access_(access), sync_(rules.sync), is_collection_(rules.is_collection) {
    if (!folder_.has_filename() && folder_.has_relative_path()) folder_ = folder_.parent_path();
    const fs::path whole = folder_.empty() ? "." : folder_;
    std::error_code error;
    if (is_collection_ && fs::create_directories(whole, error)) made_folder_.path = whole;
    if (error) fail_system(rules.name, "create the folder", error);
    is_new_ = !fs::is_directory(whole, error);
    const fs::path parent = is_new_ ? folder_of(whole) : whole;
    if (rules.role == WriteRules::Role::alone) {
      stage_ = std::make_unique<TemporaryFolder>(parent, rules.name);
    } else {
      stage_ =
          std::make_unique<TemporaryFolder>(parent, rules.name, is_new_ ? folder_.filename().native() : "",
                                            rules.role == WriteRules::Role::leader);
    }
    if (rules.role != WriteRules::Role::member)
      require_seeks_and_renames(stage_->path(), rules.name, is_new_);
    struct stat status{};
    ::stat(stage_->path().c_str(), &status);
    group_ = (status.st_mode & S_ISGID) != 0 ? status.st_gid : ::getegid();
  }

  std::unique_ptr<StagedFile> create(const std::string& name) override {
    const fs::path path = staged_path(name);
    if (name.find('/') != std::string::npos) create_folders(path.parent_path());
    struct stat old{};
    const bool replaces = superseded_.contains(name) && ::stat((folder_ / name).c_str(), &old) == 0;
    const mode_t mode = replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE & access_.allowed(group_);
    const auto open = [&] { return ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode); };
    int fd = open();
    // A process of an earlier job may still be writing to the file, so it is not reused.
    if (fd < 0 && errno == EEXIST && ::unlink(path.c_str()) == 0) fd = open();
    auto file = std::make_unique<LocalStagedFile>(fd, folder_ / name, stage_->path(), sync_);
    if (replaces) access_.inherit(fd, old);
    return file;
  }

  void create_folder(const std::string& name) override { create_folders(staged_path(name)); }

  bool link(const std::string& from, const std::string& to) override {
    return ::link(staged_path(from).c_str(), staged_path(to).c_str()) == 0;
  }

  void rename(const std::string& from, const std::string& to) override {
    if (::rename(staged_path(from).c_str(), staged_path(to).c_str()) != 0)
      fail_errno(folder_ / to, "name the output");
  }

  void discard(const std::string& name) override {
    ::unlink(staged_path(name).c_str());
    remove_empty_parents(stage_->path(), name);
  }

  [[nodiscard]] std::map<std::string, std::string> staged() const override {
    std::map<std::string, std::string> files;
    for (const std::string& name : staged_names(fs::file_type::regular))
      files.emplace(name, version_on_disk(staged_path(name)));
    return files;
  }

  [[nodiscard]] SourcePtr read_back(const std::string& name) const override {
    return local_file(staged_path(name));
  }

  void supersede(const std::string& name, const std::string& version) override {
    superseded_.insert_or_assign(name, version);
    // Otherwise a crash could leave neither the old file nor the new one.
    sync_ = true;
  }

  void lock() override {
    if (!is_new_) lock_.emplace(folder_ / ".ckpt-commit.lock");
  }

  void keep_on_failure(bool keeps) override { stage_->keep(keeps); }

  void commit(const std::string& last) override {
    is_new_ ? commit_new_folder() : fill_folder(last);
    stage_->keep(false);
  }

 private:
  /// Removes a folder that was made for a transaction that came to nothing.
  struct MadeFolder {
    MadeFolder() = default;
    MadeFolder(const MadeFolder&) = delete;
    MadeFolder& operator=(const MadeFolder&) = delete;
    ~MadeFolder() { ::rmdir(path.c_str()); }

    fs::path path;
  };

  static void remove_empty_parents(const fs::path& root, const fs::path& name) {
    fs::path parent = name.parent_path();
    while (!parent.empty() && ::rmdir((root / parent).c_str()) == 0) parent = parent.parent_path();
  }

  [[nodiscard]] fs::path staged_path(const std::string& name) const { return stage_->path() / name; }

  [[nodiscard]] std::set<std::string> staged_names(fs::file_type type) const {
    std::set<std::string> names;
    std::error_code error;
    for (fs::recursive_directory_iterator entry(stage_->path(), error), end; !error && entry != end;
         entry.increment(error)) {
      if ((type == fs::file_type::directory) == entry->is_directory())
        names.insert(entry->path().native().substr(stage_->path().native().size() + 1));
    }
    if (error) fail_system(folder_, "list the finished output", error);
    return names;
  }

  void sync_folders(const fs::path& root, const std::set<std::string>& inner) const {
    if (!sync_) return;
    for (const std::string& name : inner) sync_folder(root / name);
    sync_folder(root / ".");
  }

  void commit_new_folder() {
    access_.apply(stage_->path());
    if (sync_) sync_folders(stage_->path(), staged_names(fs::file_type::directory));
    Renames renames;
    renames.move(stage_->path(), folder_);
    renames.keep();
    if (sync_) sync_folder(folder_of(folder_));
  }

  void require_version(const fs::path& path, const std::string& name) const {
    if (version_on_disk(path) != superseded_.at(name)) fail_changed(folder_ / name);
  }

  void fill_folder(const std::string& last) {
    std::set<std::string> files = staged_names(fs::file_type::regular);
    const std::set<std::string> folders = staged_names(fs::file_type::directory);
    for (const std::string& name : superseded_ | std::views::keys) require_version(folder_ / name, name);
    const bool is_one_for_one =
        files.size() == 1 && superseded_.size() == 1 && superseded_.contains(*files.begin());

    Renames renames;
    if (is_one_for_one || is_collection_) exchange_superseded(files, renames);
    if (is_one_for_one && !files.empty()) {
      replace_by_renaming(*files.begin());
      files.clear();
    }
    set_superseded_aside(last, renames);
    for (const std::string& name : folders) renames.make_folder(folder_ / name);
    const bool has_last = files.erase(last) > 0;
    for (const std::string& name : files) renames.move(staged_path(name), folder_ / name);

    if (has_last) renames.move(staged_path(last), folder_ / last);
    sync_folders(folder_, folders);
    renames.keep();

    if (std::error_code ignored; !aside_.empty()) fs::remove_all(aside_, ignored);
    for (const std::string& name : superseded_ | std::views::keys) remove_empty_parents(folder_, name);
  }

  /// A file that is whole by itself never has to be missing. Takes those that it replaces out of both lists.
  void exchange_superseded(std::set<std::string>& files, Renames& renames) {
    for (auto old = superseded_.begin(); old != superseded_.end();) {
      const std::string& name = old->first;
      if (!files.contains(name) || !renames.exchange(staged_path(name), folder_ / name)) {
        ++old;
        continue;
      }
      // An exchange shows what was really replaced, so not even a file that arrives right now is lost.
      require_version(staged_path(name), name);
      files.erase(name);
      old = superseded_.erase(old);
    }
  }

  void replace_by_renaming(const std::string& name) {
    if (::rename(staged_path(name).c_str(), (folder_ / name).c_str()) != 0)
      fail_errno(folder_ / name, "replace it");
    superseded_.erase(name);
  }

  /// The old files wait in plain sight, where no later run clears them, in case this process is killed.
  void set_superseded_aside(const std::string& last, Renames& renames) {
    if (superseded_.empty()) return;
    aside_ = folder_ / fmt::format("{}{:08x}", kReplacedFolder, std::random_device()());
    const auto set_aside = [&](const std::string& name) {
      renames.make_folder((aside_ / name).parent_path());
      renames.move(folder_ / name, aside_ / name);
      require_version(aside_ / name, name);
    };
    if (superseded_.contains(last)) set_aside(last);
    for (const std::string& name : superseded_ | std::views::keys) {
      if (name != last) set_aside(name);
    }
  }

  fs::path folder_;
  Access access_;
  bool sync_;
  bool is_collection_;
  bool is_new_ = false;
  gid_t group_ = 0;
  std::map<std::string, std::string> superseded_;
  fs::path aside_;
  // These are destroyed in reverse, so that the folder is empty by the time that it is removed.
  MadeFolder made_folder_;
  std::optional<LockFile> lock_;
  std::unique_ptr<TemporaryFolder> stage_;
};

}  // namespace

std::unique_ptr<Transaction> begin_local_transaction(const fs::path& folder, const WriteRules& rules,
                                                     const Access& access) {
  return std::make_unique<LocalTransaction>(folder, rules, access);
}

}  // namespace ckpt
