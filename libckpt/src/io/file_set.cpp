#include "io/file_set.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/fail.hpp"
#include "io/locations.hpp"

namespace ckpt {
namespace {

void add_all(const Directory& folder, const std::string& prefix, FileSet& set) {
  const Directory::Listing listing = folder.list();
  // Opening an unreadable name says what is wrong with it.
  for (const auto* names : {&listing.files, &listing.unreadable}) {
    for (const std::string& name : *names) set.files.emplace(prefix + name, folder.file(name));
  }
  for (const std::string& name : listing.folders) {
    set.folders.insert(prefix + name);
    add_all(*folder.folder(name), prefix + name + '/', set);
  }
}

class SetDirectory final : public Directory {
 public:
  SetDirectory(std::shared_ptr<const FileSet> set, std::string path)
      : set_(std::move(set)), path_(std::move(path)) {}

  std::string name() const override { return path_.empty() ? set_->name : set_->name + '/' + path_; }

  Listing list() const override {
    const std::string prefix = inside({});
    const auto own_names = [&](const auto& paths) {
      std::vector<std::string> names;
      for (const std::string& path : paths) {
        if (!path.starts_with(prefix)) break;
        if (path.find('/', prefix.size()) == std::string::npos) names.push_back(path.substr(prefix.size()));
      }
      return names;
    };
    return {own_names(std::ranges::subrange(set_->files.lower_bound(prefix), set_->files.end()) |
                      std::views::keys),
            own_names(std::ranges::subrange(set_->folders.lower_bound(prefix), set_->folders.end())),
            own_names(std::ranges::subrange(set_->unreadable.lower_bound(prefix), set_->unreadable.end()))};
  }

  SourcePtr file(const std::string& entry) const override {
    const auto found = set_->files.find(inside(entry));
    if (found == set_->files.end())
      fail(ErrorKind::not_found, name(), "the folder has no file \"{}\"", entry);
    return found->second;
  }

  DirectoryPtr folder(const std::string& entry) const override {
    return std::make_shared<SetDirectory>(set_, inside(entry));
  }

 private:
  std::string inside(const std::string& entry) const { return path_.empty() ? entry : path_ + '/' + entry; }

  std::shared_ptr<const FileSet> set_;
  std::string path_;
};

}  // namespace

FileSet file_set_at(const Location& location) {
  FileSet set{location.name(), is_folder(location)};
  if (set.is_folder) {
    add_all(*folder_at(location), {}, set);
  } else {
    set.files.emplace("", file_at(location));
  }
  return set;
}

DirectoryPtr directory_of(FileSet set) {
  return std::make_shared<SetDirectory>(std::make_shared<FileSet>(std::move(set)), "");
}

bool is_plain_relative_path(std::string_view path) {
  const std::string between_slashes = fmt::format("/{}/", path);
  const auto holds = [&](const char* bad) { return between_slashes.find(bad) != std::string::npos; };
  return path.find('\0') == std::string_view::npos &&
         std::ranges::none_of(std::array{"//", "/./", "/../"}, holds);
}

}  // namespace ckpt
