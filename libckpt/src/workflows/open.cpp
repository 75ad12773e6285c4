#include "ckpt/open.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "ckpt/cast.hpp"
#include "ckpt/text.hpp"

#include "codecs/decompress.hpp"
#include "codecs/json.hpp"
#include "formats/dcp/dcp.hpp"
#include "formats/deepspeed/deepspeed.hpp"
#include "formats/file.hpp"
#include "formats/hub.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "model/bounds.hpp"
#include "workflows/open_folder.hpp"
#include "workflows/packed_input.hpp"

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

void require_options_met(Checkpoint& checkpoint, const OpenOptions& options) {
  const Origin& origin = checkpoint.origin;
  if (options.tag && origin.format != Format::deepspeed) {
    fail(ErrorKind::bad_request, origin.name, "--tag is for DeepSpeed folders, and this is {}",
         origin.layout);
  }
  if (!options.world_size) return;
  if (!origin.world_size) {
    checkpoint.warn(
        fmt::format("--world-size was not checked: {} does not show how many ranks wrote it", origin.name));
  } else if (origin.world_size != options.world_size) {
    fail(ErrorKind::corrupt, origin.name, "it has the files of {}, but the world size was given as {}",
         counted(static_cast<std::uint64_t>(*origin.world_size), "rank"), *options.world_size);
  }
}

void note_unread_files(const Folder& folder, const RecordingDirectory::Record& record, Checkpoint& out) {
  std::set<std::string> read;
  for (const auto& [name, size] : record.sizes) read.insert(std::filesystem::path(name).filename());
  std::vector<std::string> unread = folder.listing.files;
  std::erase_if(unread, [&](const std::string& name) {
    return read.contains(name) || !has_checkpoint_extension(name);
  });
  if (unread.empty()) return;
  const bool may_be_stale = std::ranges::any_of(
      unread, [](const std::string& name) { return name.find("-of-") != std::string::npos; });
  out.notes.push_back({may_be_stale ? Note::Level::warning : Note::Level::info,
                       fmt::format("opened the {}, and left out {}", out.origin.layout, list_some(unread))});
}

Checkpoint open_folder(const DirectoryPtr& directory, const OpenOptions& options, const ReadFolder& read,
                       bool is_salvaging = false) {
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
    if (out.origin.format == Format::hub) note_unread_files(folder, *record, out);
  });
  if (out.origin.format != Format::deepspeed) out.origin.name = directory->name();
  out.origin.files.clear();
  for (const auto& [name, size] : record->sizes) out.origin.files.push_back({name, size});
  move_to_cpu(out);
  require_options_met(out, options);
  return out;
}

Checkpoint open_plain_file(const SourcePtr& file, const OpenOptions& options) {
  const std::string name = std::filesystem::path(file->name()).filename();
  if (name.ends_with(".distcp") || name == ".metadata")
    fail(ErrorKind::bad_request, file->name(), "it is a part of a DCP checkpoint; name its folder");
  Checkpoint out = read_file(file);
  out.origin.is_one_shard = name.find("zero_pp_rank_") != std::string::npos ||
                            out.metadata.contains("DCP_SHARDING_INFO") || holds_one_ranks_parts(out.root);
  if (out.origin.is_one_shard)
    out.warn(fmt::format("{} is one rank's shard; its folder gives whole tensors", file->name()));
  require_options_met(out, options);
  return out;
}

Checkpoint marked_compressed(Checkpoint checkpoint, std::string compression, std::vector<FileEntry> files) {
  checkpoint.origin.layout += compression == "ckz" ? ", packed" : ", in zstd";
  checkpoint.origin.compression = std::move(compression);
  checkpoint.origin.files = std::move(files);
  return checkpoint;
}

}  // namespace

Checkpoint open(const std::filesystem::path& path, const OpenOptions& options) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) return open(disk_directory(path), options);
  const SourcePtr file = file_source(path);
  if (!is_hub_index(*file)) return open(file, options);
  return open_folder(disk_directory(path.has_parent_path() ? path.parent_path() : "."), options,
                     [&](const Folder& folder, const OpenOptions& /*options*/, Checkpoint& out) {
                       read_hub_index(folder, path.filename(), options, out);
                     });
}

Checkpoint open(const SourcePtr& file, const OpenOptions& options) {
  const std::string head = head_of(*file);
  if (starts_like_zstd(head) && !starts_like_checkpoint(head))
    return marked_compressed(open_plain_file(unzstd_to_spill(file), options), "zstd",
                             {{file->name(), file->size()}});
  if (!packed::starts_like_packed(head)) return open_plain_file(file, options);
  const PackedInput input = open_packed(file, options.base, options.run);
  const FileSet set = input.archive->files();
  return marked_compressed(
      set.is_folder ? open(directory_of(set), options) : open_plain_file(set.files.at(""), options), "ckz",
      input.inputs);
}

Checkpoint open(const DirectoryPtr& folder, const OpenOptions& options) {
  return open_folder(folder, options, read_any_folder);
}

Checkpoint open_any_folder(const DirectoryPtr& folder, const OpenOptions& options, bool is_salvaging) {
  return open_folder(folder, options, read_any_folder, is_salvaging);
}

ParameterGroups read_parameter_groups(const std::filesystem::path& path) {
  const SourcePtr file = file_source(path);
  return in_file(file->name(), [&] {
    Tree tree;
    const Value root = parse_json(file->read(0, file->size()), tree);
    const auto is_names = [](Value group) {
      return group.is(Kind::list) &&
             std::ranges::all_of(group.items(), [](Value name) { return name.is(Kind::string); });
    };
    if (!root.is(Kind::list) || root.items().empty() || !std::ranges::all_of(root.items(), is_names)) {
      bad_request(R"(expected a list of groups, each a list of keys, as in [["fc.weight"], ["fc.bias"]])");
    }
    ParameterGroups groups;
    for (const Value group : root.items()) {
      std::ranges::transform(group.items(), std::back_inserter(groups.emplace_back()), &Value::text);
    }
    return groups;
  });
}

}  // namespace ckpt
