#include "formats/dcp/dcp.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/dcp/agreement.hpp"
#include "formats/dcp/items.hpp"
#include "formats/dcp/nesting.hpp"
#include "formats/dcp/step_entries.hpp"
#include "pytorch/names.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kDataFile = "__#_#.distcp";
constexpr std::string_view kRankMetadata = "__#.metadata";
constexpr std::string_view kAccelerateModel = "pytorch_model_fsdp_#";
constexpr std::string_view kAccelerateOptimizer = "optimizer_#";

RankFiles numbered(const Names& names, std::string_view pattern) {
  RankFiles found;
  for (const std::string& name : names) {
    if (const auto numbers = match_numbers(name, pattern)) found.emplace(numbers->front(), name);
  }
  return found;
}

bool is_plain_dcp(const Folder& folder) {
  return folder.has_file(".metadata") || !numbered(folder.listing.files, kRankMetadata).empty() ||
         !numbered(folder.listing.files, kDataFile).empty();
}

bool is_native_dcp(const Folder& folder) {
  return is_plain_dcp(folder) || !numbered(folder.listing.folders, kAccelerateModel).empty();
}

std::vector<dcp::Entry> read_entries(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  if (folder.has_file(".metadata"))
    return dcp::read_metadata(folder.directory->file(".metadata"), *folder.classes);
  const RankFiles own = numbered(folder.listing.files, kRankMetadata);
  if (own.empty())
    corrupt("the folder's .metadata is missing: the save did not finish, or the copy left out hidden files");
  const RankFiles data = numbered(folder.listing.files, kDataFile);
  const std::int64_t ranks = 1 + std::max(own.rbegin()->first, data.empty() ? 0 : data.rbegin()->first);
  std::vector<SourcePtr> files;
  for (const std::string& name :
       require_all_ranks(own, ranks, [](std::int64_t rank) { return fmt::format("__{}.metadata", rank); })) {
    files.push_back(folder.directory->file(name));
  }
  std::vector<dcp::Entry> entries = dcp::merge_metadata(files, *folder.classes);
  // Where all ranks list the same entries, a missing one either leaves a gap in a tensor or held only copies.
  if (ranks == 1 ||
      std::ranges::any_of(entries, [&](const dcp::Entry& entry) { return entry.ranks < files.size(); }))
    doubt_last_rank(out, options, ranks, "each rank may have saved entries of its own");
  out.origin.world_size = ranks;
  out.origin.layout += ", rank-local metadata";
  return entries;
}

/// Every rank writes a file, even with nothing in it. A file with data that the metadata does not refer to is
/// from an earlier save.
std::int64_t count_ranks(const Folder& folder, const std::vector<dcp::Entry>& entries) {
  std::set<std::string_view> used;
  for (const dcp::Entry& entry : entries) {
    for (const dcp::Chunk& chunk : entry.chunks) used.insert(chunk.location.file);
  }
  std::int64_t ranks = 0;
  for (const std::string& name : folder.listing.files) {
    const auto numbers = match_numbers(name, kDataFile);
    if (numbers && (used.contains(name) || folder.directory->file(name)->size() == 0))
      ranks = std::max(ranks, numbers->front() + 1);
  }
  return ranks;
}

Value read_saved_dict(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  return in_file(folder.name(), [&] {
    std::vector<dcp::Entry> entries = read_entries(folder, options, out);
    if (const std::int64_t ranks = count_ranks(folder, entries); ranks > out.origin.world_size.value_or(0))
      out.origin.world_size = ranks;
    if (options.skip_optimizer) dcp::drop_optimizer_entries(entries);
    const Value root = out.tree.dict();
    dcp::Items items(folder);
    const dcp::StepEntries steps(entries);
    items.announce(entries, steps.sample());
    for (const dcp::Entry& entry : entries) {
      const Value value = items.load(entry, out.tree);
      in_tensor(entry.name, [&] { dcp::insert_at(out.tree, root, entry.path, value); });
    }
    if (!folder.is_salvaging()) steps.require_one_save(items, out);
    if (!folder.is_salvaging()) dcp::require_same_copies(entries, items, root, out);
    return root;
  });
}

void merge_into(Checkpoint& out, Value addition, const std::string& suffix = {}) {
  for (const auto& [key, value] : addition.dict()) {
    const Value name = suffix.empty() ? key : out.tree.string(key.text() + suffix);
    if (out.root.dict().find(name) != nullptr)
      corrupt("two parts of the checkpoint both have an entry \"{}\", so they cannot be merged", name.text());
    out.root.dict().set(name, value);
  }
}

/// Announces the files that are parsed whole, of the folder and of Accelerate's folders inside it.
void announce_descriptions(const Folder& folder, const OpenOptions& options) {
  for (const std::string& name : folder.listing.files) {
    const bool is_parsed =
        name == ".metadata" || (!folder.has_file(".metadata") && match_numbers(name, kRankMetadata));
    if (!is_parsed) continue;
    const SourcePtr file = folder.directory->file(name);
    if (!file->has_latency()) return;
    file->will_read(0, file->size());
  }
  if (is_plain_dcp(folder)) return;
  for (const std::string_view pattern : {kAccelerateModel, kAccelerateOptimizer}) {
    if (pattern == kAccelerateOptimizer && options.skip_optimizer) return;
    for (const auto& [number, inner] : numbered(folder.listing.folders, pattern))
      announce_descriptions(folder.folder(inner), options);
  }
}

void read_accelerate(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  out.origin.layout += " (Accelerate)";
  out.root = out.tree.dict();
  for (const std::string_view pattern : {kAccelerateModel, kAccelerateOptimizer}) {
    if (pattern == kAccelerateOptimizer && options.skip_optimizer) return;
    for (const auto& [number, name] : numbered(folder.listing.folders, pattern)) {
      merge_into(out, read_saved_dict(folder.folder(name), options, out),
                 number == 0 ? "" : fmt::format("_{}", number));
    }
  }
  Names left_out = folder.listing.files;
  if (std::erase(left_out, "scheduler.bin") > 0)
    out.tree.set(out.root, "scheduler", out.tree.copy(folder.read("scheduler.bin").root));
  if (!left_out.empty())
    out.note(fmt::format("left out the files beside the shards: {}", list_some(left_out)));
}

}  // namespace

bool is_dcp_folder(const Folder& folder) {
  return is_native_dcp(folder) || is_dcp_hugging_face_folder(folder);
}

std::vector<std::string> dcp_members(const Folder& folder) {
  Names names = folder.listing.files;
  std::erase_if(names, [](const std::string& name) {
    return !match_numbers(name, kDataFile) && !match_numbers(name, kRankMetadata) && name != ".metadata";
  });
  if (is_plain_dcp(folder)) return names;
  for (const std::string_view pattern : {kAccelerateModel, kAccelerateOptimizer}) {
    for (const auto& [number, inner] : numbered(folder.listing.folders, pattern)) {
      for (const std::string& name : dcp_members(folder.folder(inner)))
        names.push_back(join_path(inner, name));
    }
  }
  if (folder.has_file("scheduler.bin")) names.emplace_back("scheduler.bin");
  return names;
}

BadShards bad_dcp_shards(const Folder& folder, const RunOptions& run) {
  Checkpoint unused;
  if (is_plain_dcp(folder)) return dcp::Items(folder).bad_files(read_entries(folder, {}, unused), run);
  BadShards bad;
  for (const std::string_view pattern : {kAccelerateModel, kAccelerateOptimizer}) {
    for (const auto& [number, inner] : numbered(folder.listing.folders, pattern)) {
      for (const auto& [name, fault] : bad_dcp_shards(folder.folder(inner), run))
        bad.emplace(join_path(inner, name), fault);
    }
  }
  return bad;
}

void read_dcp_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  if (!is_native_dcp(folder)) {
    read_dcp_hugging_face_folder(folder, options, out);
    return;
  }
  announce_descriptions(folder, options);
  out.origin.format = Format::dcp;
  out.origin.layout = "DCP";
  if (!is_plain_dcp(folder)) {
    read_accelerate(folder, options, out);
  } else if (folder.has_file("meta.pt")) {
    out.origin.layout += " (Lightning)";
    out.root = read_saved_dict(folder, options, out);
    merge_into(out, out.tree.copy(folder.read("meta.pt").root));
  } else {
    out.root = read_saved_dict(folder, options, out);
  }
  dcp::restore_keys(out);

  dcp::doubt_if_optimizer_is_one_ranks(out, options);
}

}  // namespace ckpt
