#include "formats/any_folder.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "exec/executor.hpp"
#include "formats/hub.hpp"
#include "formats/lone_file.hpp"
#include "formats/ranks/ranks.hpp"
#include "formats/table.hpp"
#include "io/store.hpp"
#include "stream/checksums.hpp"
#include "tree/bounds.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

/// Notes which files a reader asks for, so that no reader has to.
class RecordingDirectory final : public Directory {
 public:
  struct Record {
    std::mutex mutex;
    std::map<std::string, FileEntry> files;  // by their paths in the outermost folder
  };

  RecordingDirectory(DirectoryPtr inner, std::shared_ptr<Record> record, std::string path = {})
      : inner_(std::move(inner)), record_(std::move(record)), path_(std::move(path)) {}

  [[nodiscard]] std::string name() const override { return inner_->name(); }
  [[nodiscard]] Listing list() const override { return inner_->list(); }

  [[nodiscard]] SourcePtr file(const std::string& name) const override {
    SourcePtr source = inner_->file(name);
    const std::scoped_lock lock(record_->mutex);
    record_->files.try_emplace(join_path(path_, name), FileEntry{source->name(), source->size()});
    return source;
  }

  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override {
    return std::make_shared<RecordingDirectory>(inner_->folder(name), record_, join_path(path_, name));
  }

 private:
  DirectoryPtr inner_;
  std::shared_ptr<Record> record_;
  std::string path_;
};

using ReadFolder = std::function<void(const Folder&, Checkpoint&)>;

void judge_hub_folder(Checkpoint& out) {
  if (const std::vector<std::string>& unread = out.provenance->side_files; !unread.empty()) {
    const bool may_be_stale = std::ranges::any_of(
        unread, [](const std::string& name) { return name.find("-of-") != std::string::npos; });
    out.notes.push_back(
        {may_be_stale ? Note::Level::warning : Note::Level::info,
         fmt::format("opened the {}, and left out {}", out.origin.layout, list_some(unread))});
  }
  if (const std::string why = why_model_is_split(out, nullptr); !why.empty())
    add_doubt(out, Doubt::Kind::partial, why + "; save the whole model from the framework that wrote it");
}

Checkpoint read_with(const DirectoryPtr& directory, Reading reading, const ReadFolder& read) {
  return in_file(directory->name(), [&] {
    const auto record = std::make_shared<RecordingDirectory::Record>();
    Folder folder(std::make_shared<RecordingDirectory>(directory, record));
    folder.reading = reading;
    Checkpoint out;
    read(folder, out);
    // A DeepSpeed checkpoint is named after its tag.
    if (out.origin.format != Format::deepspeed) out.origin.name = directory->name();
    out.origin.files.clear();
    std::uint64_t total = 0;
    for (const FileEntry& file : record->files | std::views::values)
      total += out.origin.files.emplace_back(file).size;
    apply_limits(out.root, total);
    out.provenance->file = nullptr;
    out.provenance->classes = folder.classes->names();
    // ShardedTensor names a class of its own through getattr.
    if (out.origin.format == Format::rank_files &&
        std::ranges::binary_search(out.provenance->classes,
                                   "torch.distributed._shard.sharded_tensor.api.ShardedTensor"))
      std::erase(out.provenance->classes, "builtins.getattr");
    std::ranges::copy_if(
        folder.listing.files, std::back_inserter(out.provenance->side_files), [&](const std::string& name) {
          return !record->files.contains(name) && has_checkpoint_extension(name) && !name.starts_with('.');
        });
    if (out.origin.format == Format::hub) judge_hub_folder(out);
    warn_of_absent_files(folder, out);
    return out;
  });
}

}  // namespace

void warn_of_absent_files(const Folder& folder, Checkpoint& out) {
  std::vector<std::string> absent;
  std::ranges::copy_if(folder.absent, std::back_inserter(absent), has_checkpoint_extension);
  if (!absent.empty())
    out.warn(fmt::format("left out {}, of which there is only a broken link or an unfinished download",
                         list_some(absent)));
}

void require_no_interrupted_commit(const Folder& folder) {
  for (const std::string& name : folder.listing.folders) {
    if (name.starts_with(kReplacedFolder))
      fail(ErrorKind::corrupt, folder.name(),
           "a command was killed while it replaced this checkpoint, or is replacing it right now; the "
           "previous files are in {}, so move them back into the folder",
           name);
  }
}

Checkpoint read_folder(const DirectoryPtr& folder, const OpenOptions& options, Reading reading) {
  Checkpoint checkpoint = read_with(folder, reading, [&](const Folder& listed, Checkpoint& out) {
    try {
      const FolderReader* reader = reader_for(listed);
      if (reader == nullptr) corrupt("the folder is not a checkpoint");
      reader->read(listed, options, out);
    } catch (const Error& error) {
      if (!is_external(error)) require_no_interrupted_commit(listed);
      throw;
    }
  });
  checkpoint.provenance->folder = folder;
  return checkpoint;
}

Checkpoint read_folder_by_index(const DirectoryPtr& folder, const std::string& index,
                                const OpenOptions& options, Reading reading) {
  return read_with(folder, reading, [&](const Folder& listed, Checkpoint& out) {
    read_hub_index(listed, index, options, out);
  });
}

Checkpoint read_hub_files(const DirectoryPtr& folder, const OpenOptions& options) {
  return read_with(folder, Reading::strict,
                   [&](const Folder& listed, Checkpoint& out) { read_hub_folder(listed, options, out); });
}

std::set<std::string> member_files(const DirectoryPtr& folder) {
  const auto record = std::make_shared<RecordingDirectory::Record>();
  std::set<std::string> names;
  try {
    Folder listed(folder);
    const FolderReader* reader = reader_for(listed);
    if (reader == nullptr) return names;
    if (reader->members != nullptr)
      std::ranges::copy(reader->members(listed), std::inserter(names, names.end()));
    // The others, such as the shards that an index names, show only when they are read.
    listed.directory = std::make_shared<RecordingDirectory>(folder, record);
    listed.reading = Reading::probe;
    Checkpoint out;
    reader->read(listed, {}, out);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
  }
  std::ranges::copy(record->files | std::views::keys, std::inserter(names, names.end()));
  return names;
}

BadShards find_bad_shards(const DirectoryPtr& directory, const RunOptions& run) {
  const Folder folder(directory);
  const FolderReader* reader = reader_for(folder);
  BadShards bad =
      reader != nullptr && reader->bad_shards != nullptr ? reader->bad_shards(folder, run) : BadShards();
  for (const std::string& name : member_files(directory)) {
    if (!has_checkpoint_extension(name)) continue;
    const std::string damage = damage_in(
        [&] {
          Executor executor(run);
          verify_checksums(executor, list_tensors(folder.read(name).root));
        },
        join_path(folder.name(), name));
    if (!damage.empty()) bad.emplace(name, damage);
  }
  return bad;
}

bool awaits_weights(const Directory::Listing& listing) {
  const auto is_weights = [](const std::string& name) {
    return has_checkpoint_extension(name) || name.ends_with(".index.json") || name.ends_with(".distcp");
  };
  // A freshly formatted volume has a lost+found.
  const bool is_empty = listing.files.empty() &&
                        std::ranges::count(listing.folders, "lost+found") == std::ssize(listing.folders);
  return is_empty || (std::ranges::count(listing.files, "config.json") > 0 &&
                      std::ranges::none_of(listing.files, is_weights));
}

}  // namespace ckpt
