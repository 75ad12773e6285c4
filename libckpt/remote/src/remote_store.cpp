#include "remote_store.hpp"

#include <algorithm>
#include <ranges>

#include "base/fail.hpp"
#include "io/file_set.hpp"
#include "remote_file.hpp"
#include "url.hpp"

namespace ckpt::remote {
namespace {

class RemoteFolder final : public Directory {
 public:
  RemoteFolder(std::shared_ptr<const RemoteStore> store, std::string name)
      : store_(std::move(store)), name_(std::move(name)) {}

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] Listing list() const override { return store_->list(name_); }
  [[nodiscard]] SourcePtr file(const std::string& name) const override { return store_->file(inside(name)); }
  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override {
    return store_->folder(inside(name));
  }

 private:
  [[nodiscard]] std::string inside(const std::string& entry) const {
    const std::string path = entry.substr(entry.starts_with("./") ? 2 : 0);
    if (!is_plain_relative_path(path))
      fail(ErrorKind::corrupt, name_, "it refers to \"{}\", which is outside the folder", entry);
    return store_->inside(name_, path);
  }

  std::shared_ptr<const RemoteStore> store_;
  std::string name_;
};

std::string folder_above(const std::string& name) {
  return name.substr(0, std::min(name.rfind('/'), name.size()));
}

}  // namespace

std::optional<StoreEntry> RemoteStore::stat(const std::string& name) const {
  const std::string key = absolute(name);
  std::unique_lock lock(mutex_);
  if (!files_.contains(key) && !folders_.contains(key) && !looked_up_.contains(key) &&
      !is_listed(folder_above(key))) {
    lock.unlock();
    in_file(name, [&] { look_up(key); });
    lock.lock();
    looked_up_.insert(key);
  }
  // An object and a folder may have the same name. Some tools mark a folder with an empty object.
  const auto found = files_.find(key);
  if (folders_.contains(key) &&
      (found == files_.end() || found->second.facts.size == 0 || name.ends_with('/')))
    return StoreEntry{.kind = StoreEntry::Kind::folder, .identity = key};
  if (found == files_.end()) return std::nullopt;
  const auto& [size, version] = found->second.facts;
  return StoreEntry{.size = size, .version = version, .content_stamp = version, .identity = key};
}

SourcePtr RemoteStore::file(const std::string& name) const {
  const std::optional<StoreEntry> entry = stat(name);
  if (!entry) throw missing(name);
  if (entry->kind != StoreEntry::Kind::file) fail(ErrorKind::io, name, "it is a folder, and not a file");
  const std::scoped_lock lock(mutex_);
  SourcePtr& source = files_[entry->identity].source;
  if (!source) source = open(entry->identity, {entry->size, entry->version});
  return source;
}

DirectoryPtr RemoteStore::folder(const std::string& name) const {
  return std::make_shared<RemoteFolder>(shared_from_this(), absolute(name));
}

std::unique_ptr<Transaction> RemoteStore::begin(const std::string& /*folder*/,
                                                const WriteRules& rules) const {
  fail(ErrorKind::unsupported, rules.name, "only a local path or s3:// can be an output");
}

std::string RemoteStore::absolute(const std::string& name) const {
  return without_final_slashes(name);
}

Directory::Listing RemoteStore::list(const std::string& folder) const {
  std::unique_lock lock(mutex_);
  if (!is_listed(folder)) {
    lock.unlock();
    in_file(folder, [&] { look_into(folder); });
    lock.lock();
  }
  if (can_list() && !folders_.contains(folder)) throw missing(folder);
  const std::string start = folder + '/';
  const auto own_names = [&](const auto& from_start) {
    std::vector<std::string> names;
    for (const std::string& name : from_start) {
      if (!name.starts_with(start)) break;
      if (name.find('/', start.size()) == std::string::npos) names.push_back(name.substr(start.size()));
    }
    return names;
  };
  Directory::Listing listing{
      own_names(std::ranges::subrange(files_.lower_bound(start), files_.end()) | std::views::keys),
      own_names(std::ranges::subrange(folders_.lower_bound(start), folders_.end()))};
  std::erase_if(listing.files, [&](const std::string& name) {
    return folders_.contains(start + name) && files_.at(start + name).facts.size == 0;
  });
  return listing;
}

void RemoteStore::forget() const {
  const std::scoped_lock lock(mutex_);
  files_.clear();
  folders_.clear();
  looked_up_.clear();
  listed_.clear();
}

bool RemoteStore::probe(const std::string& name, Getter getter) const {
  std::string start;
  const std::shared_ptr<Download> download = Download::probe(name, std::move(getter), start);
  if (!download) return false;
  const std::scoped_lock lock(mutex_);
  files_.try_emplace(name, KnownFile{{download->size(), download->version()}, remote_file(download, start)});
  return true;
}

void RemoteStore::add_listing(const std::string& folder, const ListedObjects& objects, bool is_deep) const {
  const std::scoped_lock lock(mutex_);
  listed_[folder] |= is_deep;
  if (!objects.empty()) folders_.insert(folder);
  for (const auto& [path, facts] : objects) {
    const bool is_folder = path.ends_with('/');
    if (!is_plain_relative_path(std::string_view(path).substr(0, path.size() - (is_folder ? 1 : 0))))
      continue;
    for (std::size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1))
      folders_.insert(inside(folder, path.substr(0, slash)));
    if (!is_folder) files_.try_emplace(inside(folder, path), KnownFile{facts});
  }
}

void RemoteStore::add_folder(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  folders_.insert(name);
}

bool RemoteStore::is_listed(const std::string& folder) const {
  for (std::string above = folder; above.find('/') != std::string::npos; above = folder_above(above)) {
    if (const auto found = listed_.find(above); found != listed_.end() && (found->second || above == folder))
      return true;
  }
  return false;
}

}  // namespace ckpt::remote
