// One revision of one repository on the Hugging Face Hub.
#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "hub_client.hpp"
#include "io/file_set.hpp"
#include "io/locations.hpp"
#include "remote_file.hpp"
#include "stores.hpp"
#include "stores/hub_cache.hpp"
#include "url.hpp"

namespace ckpt::remote {
namespace {

constexpr std::string_view kHubScheme = "hf://";

/// Takes the text up to the next slash off the front.
std::string take_segment(std::string_view& rest) {
  std::string segment(rest.substr(0, rest.find('/')));
  rest.remove_prefix(std::min(segment.size() + 1, rest.size()));
  return segment;
}

std::string take_type(std::string_view& rest) {
  const bool has_type = std::ranges::any_of(std::array{"models/", "datasets/", "spaces/"},
                                            [&](const char* type) { return rest.starts_with(type); });
  return has_type ? take_segment(rest) : "models";
}

/// Leaves the path inside the repository in `rest`.
Repository take_repository(std::string_view& rest) {
  Repository repository{.type = take_type(rest), .id = take_segment(rest)};
  if (repository.id.find('@') == std::string::npos && !rest.empty())
    repository.id += '/' + take_segment(rest);
  if (const std::size_t at = repository.id.find('@'); at != std::string::npos) {
    repository.revision = percent_decoded(repository.id.substr(at + 1));
    repository.id.resize(at);
  }
  if (repository.revision == "refs" && (rest.starts_with("pr/") || rest.starts_with("convert/"))) {
    for (int segments = 0; segments < 2; ++segments) repository.revision += '/' + take_segment(rest);
  }
  return repository;
}

/// A file of the local cache, under its name on the Hub.
class CachedFile final : public ByteSource {
 public:
  CachedFile(std::string name, SourcePtr file) : name_(std::move(name)), file_(std::move(file)) {}
  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return file_->size(); }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    file_->read(offset, out);
  }

  std::string name_;
  SourcePtr file_;
};

class HubStore final : public RemoteStore {
 public:
  HubStore(std::string root, Repository repository)
      : root_(std::move(root)), repository_(std::move(repository)) {}

 private:
  [[nodiscard]] Location snapshot(const std::string& revision) const {
    return hub_snapshot(repository_.type + '/' + repository_.id, revision);
  }

  void look_up(const std::string& name) const override { look_into(name); }

  void look_into(const std::string& folder) const override {
    const std::scoped_lock lock(resolving_);
    if (!commit_.empty() || !(folder + '/').starts_with(root_ + '/')) return;
    if (!is_plain_relative_path(repository_.id) || !is_plain_relative_path(repository_.revision))
      bad_request("the address must have the form hf://ORG/NAME[@REVISION][/PATH]");
    if (is_offline_) {
      list_the_cache();
      return;
    }
    const std::string commit = client_.emplace(repository_).commit();
    add_listing(root_, client_->files(commit), /*is_deep=*/true);
    add_folder(root_);
    commit_ = commit;
  }

  void list_the_cache() const {
    const Location cached = snapshot(repository_.revision);
    if (!is_folder(cached)) throw missing({});
    ListedObjects files;
    for (const auto& [path, file] : file_set_at(cached).files)
      files[path] = {file->size(), base_name(cached.name())};
    add_listing(root_, files, /*is_deep=*/true);
    commit_ = base_name(cached.name());
  }

  [[nodiscard]] SourcePtr open(const std::string& name, const ObjectFacts& facts) const override {
    const std::string path = name.substr(root_.size() + 1);
    const std::string& commit = facts.version;
    const Location cached = snapshot(commit) / path;
    if (is_offline_ || (is_file(cached) && entry_at(cached).value().size == facts.size))
      return std::make_shared<CachedFile>(name, file_at(cached));
    return remote_file(
        std::make_shared<Download>(name, client_.value().getter(name, commit, path), facts.size, commit));
  }

  [[nodiscard]] Error missing(const std::string& name) const override {
    if (is_offline_)
      return {
          ErrorKind::not_found, name,
          fmt::format("it is not in the Hub's cache at {}, and HF_HUB_OFFLINE is set", hub_cache().name())};
    return {
        ErrorKind::not_found, name,
        fmt::format("the repository has no such file or folder at the revision {}", repository_.revision)};
  }

  std::string root_;
  Repository repository_;
  bool is_offline_ = is_switched_on("HF_HUB_OFFLINE");
  mutable std::mutex resolving_;
  mutable std::optional<HubClient> client_;
  mutable std::string commit_;
};

}  // namespace

Location hub_location(const std::string& url) {
  std::string_view path = std::string_view(url).substr(kHubScheme.size());
  Repository repository = take_repository(path);
  return {std::make_shared<HubStore>(without_final_slashes(url.substr(0, url.size() - path.size())),
                                     std::move(repository)),
          url};
}

std::optional<std::string> hub_url_of_page(const std::string& url) {
  constexpr std::string_view kSite = "https://huggingface.co/";
  if (!url.starts_with(kSite)) return std::nullopt;
  std::string_view rest = std::string_view(url).substr(0, url.find_first_of("?#")).substr(kSite.size());
  const auto is_at_view = [&] {
    return std::ranges::any_of(std::array{"blob/", "resolve/", "tree/"},
                               [&](const char* view) { return rest.starts_with(view); });
  };
  const std::string type = take_type(rest);
  std::string name = std::string(kHubScheme) + (type == "models" ? "" : type + '/') + take_segment(rest);
  if (!rest.empty() && !is_at_view()) name += '/' + take_segment(rest);
  if (rest.empty()) return name;
  if (!is_at_view()) return std::nullopt;
  take_segment(rest);
  name += '@' + take_segment(rest);
  return rest.empty() ? name : name + '/' + percent_decoded(rest);
}

}  // namespace ckpt::remote
