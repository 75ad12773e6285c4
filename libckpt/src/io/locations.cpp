#include "io/locations.hpp"

#include <algorithm>
#include <cctype>

#include "base/fail.hpp"

namespace ckpt {
namespace {

using Path = std::filesystem::path;

bool has_kind(const Location& location, StoreEntry::Kind kind) {
  const std::optional<StoreEntry> entry = entry_at(location);
  return entry && entry->kind == kind;
}

}  // namespace

std::string scheme_of(std::string_view name) {
  const std::size_t end = name.find("://");
  std::string scheme(name.substr(0, end == std::string_view::npos ? 0 : end));
  if (!std::ranges::all_of(scheme, [](unsigned char letter) { return std::isalnum(letter) != 0; })) return {};
  for (char& letter : scheme) letter = static_cast<char>(std::tolower(letter));
  return scheme;
}

bool share_names(const Location& one, const Location& other) {
  return one.store() == other.store() || (one.store()->is_remote() && other.store()->is_remote());
}

SourcePtr file_at(const Location& location) {
  if (location.name().empty()) bad_request("the file name is empty");
  return location.store()->file(location.name());
}

DirectoryPtr folder_at(const Location& location) {
  return location.store()->folder(location.name());
}

Location in_store_of(const Location& location, std::string name) {
  return {location.store(), std::move(name)};
}

Location parent_of(const Location& location) {
  const Path path(location.name());
  const Path parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  return in_store_of(location, parent);
}

Location absolute(const Location& location) {
  return in_store_of(location, location.store()->absolute(location.name()));
}

std::string base_name(const std::string& name) {
  return name.substr(name.rfind('/') + 1);
}

std::optional<StoreEntry> entry_at(const Location& location) {
  return location.store()->stat(location.name());
}

bool exists(const Location& location) {
  return entry_at(location).has_value();
}

bool is_file(const Location& location) {
  return has_kind(location, StoreEntry::Kind::file);
}

bool is_folder(const Location& location) {
  return has_kind(location, StoreEntry::Kind::folder);
}

std::string version_of(const Location& location) {
  return entry_at(location).value_or(StoreEntry()).version;
}

bool is_same_file(const Location& one, const Location& other) {
  if (!share_names(one, other)) return false;
  if (one.store()->is_remote()) return absolute(one).name() == absolute(other).name() && exists(one);
  const std::string identity = entry_at(one).value_or(StoreEntry()).identity;
  return !identity.empty() && identity == entry_at(other).value_or(StoreEntry()).identity;
}

bool lies_inside(const Location& folder, const Location& location) {
  if (!share_names(folder, location)) return false;
  if (folder.store()->is_remote()) return location.name().starts_with(absolute(folder).name() + '/');
  for (Path above = location.store()->resolve(location.name()); above.has_relative_path();) {
    above = above.parent_path();
    if (is_same_file(in_store_of(location, above), folder)) return true;
  }
  return false;
}

std::string text_or_nothing(const Location& location) {
  if (!exists(location)) return {};
  return file_at(location)->read_all();
}

}  // namespace ckpt
