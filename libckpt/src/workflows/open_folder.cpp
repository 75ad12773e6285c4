#include "workflows/open_folder.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <set>

#include "ckpt/cast.hpp"
#include "ckpt/text.hpp"

#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/hub.hpp"
#include "formats/lone_file.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "io/temporary.hpp"
#include "model/bounds.hpp"

namespace ckpt {
namespace {

/// Notes which files a reader asks for, so that no reader has to.
class RecordingDirectory final : public Directory {
 public:
  struct Record {
    std::mutex mutex;
    std::map<std::string, std::uint64_t> sizes;
  };

  RecordingDirectory(DirectoryPtr inner, std::shared_ptr<Record> record)
      : inner_(std::move(inner)), record_(std::move(record)) {}

  [[nodiscard]] std::string name() const override { return inner_->name(); }
  [[nodiscard]] Listing list() const override { return inner_->list(); }
  [[nodiscard]] SourcePtr file(const std::string& name) const override {
    SourcePtr source = inner_->file(name);
    const std::scoped_lock lock(record_->mutex);
    record_->sizes.emplace(source->name(), source->size());
    return source;
  }
  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override {
    return std::make_shared<RecordingDirectory>(inner_->folder(name), record_);
  }

 private:
  DirectoryPtr inner_;
  std::shared_ptr<Record> record_;
};

using ReadFolder = std::function<void(const Folder&, const OpenOptions&, Checkpoint&)>;

struct FolderReader {
  bool (*recognises)(const Folder&);
  void (*read)(const Folder&, const OpenOptions&, Checkpoint&);
};

// The most specific first: a trainer's folder often holds Hub files beside its shards.
constexpr auto kFolderReaders = std::to_array<FolderReader>({
    {is_deepspeed_folder, read_deepspeed_folder},
    {is_dcp_folder, read_dcp_folder},
    {is_dcp_hugging_face_folder, read_dcp_hugging_face_folder},
    {has_optimizer_rank_files, read_rank_files},
    {is_hub_folder, read_hub_folder},
    {has_rank_files, read_rank_files},
});

const FolderReader* reader_for(const Folder& folder) {
  const auto* reader =
      std::ranges::find_if(kFolderReaders, [&](const FolderReader& one) { return one.recognises(folder); });
  return reader == kFolderReaders.end() ? nullptr : reader;
}

[[noreturn]] void fail_unrecognised(const Folder& folder) {
  std::vector<std::string> inside;
  for (const std::string& name : folder.listing.folders) {
    try {
      if (reader_for(folder.folder(name)) != nullptr) inside.push_back(name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a folder that we cannot list is no suggestion
    }
  }
  for (const std::string& name : folder.listing.files) {
    if (has_checkpoint_extension(name)) inside.push_back(name);
  }
  if (!inside.empty())
    bad_request("the folder is not one checkpoint; name one inside it: {}", list_some(inside));
  if (folder.listing.files.empty() && folder.listing.folders.empty()) corrupt("the folder is empty");
  corrupt("not a checkpoint: the folder holds no DCP, DeepSpeed, Hub or rank files");
}

void read_any_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  const FolderReader* reader = reader_for(folder);
  if (reader == nullptr) fail_unrecognised(folder);
  reader->read(folder, options, out);
}

std::vector<std::string> unread_files(const Folder& folder, const RecordingDirectory::Record& record) {
  std::set<std::string> read;
  for (const auto& [name, size] : record.sizes) read.insert(std::filesystem::path(name).filename());
  std::vector<std::string> unread = folder.listing.files;
  std::erase_if(unread, [&](const std::string& name) {
    return read.contains(name) || !has_checkpoint_extension(name) || name.starts_with('.');
  });
  return unread;
}

void note_side_files(Checkpoint& out) {
  const std::vector<std::string>& unread = out.origin.side_files;
  if (unread.empty()) return;
  const bool may_be_stale = std::ranges::any_of(
      unread, [](const std::string& name) { return name.find("-of-") != std::string::npos; });
  out.notes.push_back({may_be_stale ? Note::Level::warning : Note::Level::info,
                       fmt::format("opened the {}, and left out {}", out.origin.layout, list_some(unread))});
}

Checkpoint open_with(const DirectoryPtr& directory, const OpenOptions& options, const ReadFolder& read,
                     bool is_salvaging) {
  const auto record = std::make_shared<RecordingDirectory::Record>();
  Checkpoint out;
  in_file(directory->name(), [&] {
    Folder folder(std::make_shared<RecordingDirectory>(directory, record));
    folder.is_salvaging = is_salvaging;
    read(folder, options, out);
    std::uint64_t total = 0;
    for (const auto& [name, size] : record->sizes) total += size;
    require_bounded(out.root, total, !is_salvaging);
    out.origin.classes = folder.classes->names();
    out.origin.side_files = unread_files(folder, *record);
    if (out.origin.format != Format::hub) return;
    note_side_files(out);
    if (const std::string why = why_model_is_split(out, nullptr); !why.empty())
      out.doubt(Doubt::Kind::partial, why + "; save the whole model from the framework that wrote it");
  });
  if (out.origin.format != Format::deepspeed) out.origin.name = directory->name();
  out.origin.files.clear();
  for (const auto& [name, size] : record->sizes) out.origin.files.push_back({name, size});
  move_to_cpu(out);
  out.origin.file = nullptr;
  return out;
}

}  // namespace

Checkpoint open_folder(const DirectoryPtr& folder, const OpenOptions& options, bool is_salvaging) {
  Checkpoint out = open_with(folder, options, read_any_folder, is_salvaging);
  out.origin.folder = folder;
  return out;
}

Checkpoint open_hub_index(const std::filesystem::path& index, const OpenOptions& options) {
  const auto read = [&](const Folder& folder, const OpenOptions& /*options*/, Checkpoint& out) {
    read_hub_index(folder, index.filename(), options, out);
  };
  return open_with(disk_directory(folder_of(index)), options, read, /*is_salvaging=*/false);
}

}  // namespace ckpt
