#include "formats/archives.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "codecs/tar.hpp"
#include "codecs/zip_format.hpp"
#include "codecs/zip_reader.hpp"
#include "formats/file.hpp"
#include "formats/torch/readers.hpp"
#include "io/file_set.hpp"
#include "io/lazy.hpp"

namespace ckpt {
namespace {

/// A file inside an archive, under a name of its own. It is opened when it is first read.
class Member final : public ByteSource {
 public:
  Member(std::string name, std::uint64_t size, std::function<SourcePtr()> open)
      : name_(std::move(name)), size_(size), bytes_(std::move(open)) {}

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return size_; }

 private:
  void read_inside(std::uint64_t offset, std::span<std::byte> out) const override {
    bytes_.get()->read(offset, out);
  }

  std::string name_;
  std::uint64_t size_;
  Lazy<SourcePtr> bytes_;
};

/// Adds the folders that lead to a path. Returns false for a path that cannot be in a folder.
bool add_folders_above(const std::string& path, FileSet& set) {
  constexpr std::size_t kLongestPath = 4096;
  if (path.size() > kLongestPath || !is_plain_relative_path(path)) return false;
  for (std::size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1))
    set.folders.insert(path.substr(0, slash));
  return true;
}

void add_member(const std::string& path, std::uint64_t size, std::function<SourcePtr()> open, FileSet& set) {
  if (add_folders_above(path, set))
    set.files.emplace(path, std::make_shared<Member>(set.name + '/' + path, size, std::move(open)));
}

std::optional<Archive> open_tar(const SourcePtr& file) {
  announce_torch_tar(file);
  const std::map<std::string, SourcePtr> members = read_tar(file);
  if (members.contains("sys_info") || members.contains("storages")) return std::nullopt;
  FileSet set{.name = file->name(), .is_folder = true};
  for (const auto& [path, bytes] : members) {
    if (bytes) add_member(path, bytes->size(), [content = bytes] { return content; }, set);
    if (!bytes && add_folders_above(path, set)) set.unreadable.insert(path);
  }
  return Archive{directory_of(std::move(set)), "tar"};
}

/// torch.save writes its pickle first, which spares its files a second reading of the zip directory.
bool starts_with_pickle_record(std::string_view head) {
  if (head.size() < zip::kLocalHeaderSize) return false;
  return head.substr(zip::kLocalHeaderSize, load<std::uint16_t>(&head[26])).ends_with("/data.pkl");
}

bool is_written_by_torch(const ZipReader& zip) {
  const std::string first = zip.entries().empty() ? "" : zip.entries().front().name;
  const auto has = [&](const char* record) {
    return zip.find(first.substr(0, first.find('/') + 1) + record) != nullptr;
  };
  return has("data.pkl") || has("archive_format") || (has("model.json") && has("version"));
}

std::optional<Archive> open_zip(const SourcePtr& file) {
  std::shared_ptr<const ZipReader> zip;
  // The reader of torch.save files reports the damage, and may rescue something.
  if (!damage_in([&] {
         announce_zip_directory(file);
         zip = std::make_shared<ZipReader>(file);
       }).empty() ||
      is_written_by_torch(*zip))
    return std::nullopt;
  FileSet set{.name = file->name(), .is_folder = true};
  for (const ZipReader::Entry& entry : zip->entries()) {
    std::string path = entry.name;
    std::ranges::replace(path, '\\', '/');  // as PowerShell writes them
    add_member(path, entry.size, [zip, &entry] { return verified_bytes(*zip->open(entry)); }, set);
  }
  return Archive{directory_of(std::move(set)), "zip"};
}

}  // namespace

std::optional<Archive> open_archive(const SourcePtr& file) {
  return in_file(file->name(), [&]() -> std::optional<Archive> {
    const std::string head = head_of(*file);
    if (starts_like_zip(head)) return starts_with_pickle_record(head) ? std::nullopt : open_zip(file);
    return starts_like_tar(head) ? open_tar(file) : std::nullopt;
  });
}

}  // namespace ckpt
