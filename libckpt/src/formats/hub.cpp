#include "formats/hub.hpp"

#include <algorithm>
#include <set>

#include "ckpt/roles.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/json.hpp"
#include "formats/file.hpp"
#include "formats/lone_file.hpp"
#include "io/file_set.hpp"
#include "io/locations.hpp"
#include "pytorch/names.hpp"
#include "pytorch/roles.hpp"
#include "tensor/lost.hpp"

namespace ckpt {
namespace {

constexpr std::uint64_t kLargestIndex = 256 * kMiB;

/// The files from which the model could be opened. Of transformers' names, only the one that it would load.
Names entry_points(const Folder& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                           "pytorch_model.bin.index.json"}) {
    if (folder.has_file(name)) return {name};
  }
  Names indexes = folder.listing.files;
  std::erase_if(indexes, [](const std::string& name) { return !name.ends_with(".index.json"); });
  for (const std::string_view stem : {kDiffusersStem, kAdapterStem}) {
    for (const char* extension : {".safetensors", ".bin"}) {
      const std::string name = std::string(stem) + extension;
      if (indexes.empty() && folder.has_file(name)) return {name};
    }
  }
  // A variant has its name inside that of the index: model.safetensors.index.fp16.json.
  for (const char* middle : {".safetensors.index.", ".bin.index."}) {
    if (!indexes.empty()) break;
    std::ranges::copy_if(folder.listing.files, std::back_inserter(indexes), [&](const std::string& name) {
      return name.find(middle) != std::string::npos && name.ends_with(".json");
    });
  }
  return indexes;
}

/// The files that an index lists; none if the file is not an index.
std::set<std::string> files_in_index(const ByteSource& index) {
  std::set<std::string> files;
  Tree json;
  if (!is_hub_index(index)) return files;
  std::ignore = damage_in([&] {
    for (const auto& [tensor, file] : parse_json(index.read_all(), json).at("weight_map").dict())
      files.insert(file.text());
  });
  return files;
}

/// The 4 of `model-00001-of-00004.safetensors`; 1 for a name of another form.
std::int64_t shard_count_in(std::string_view name) {
  constexpr std::size_t kLength = std::string_view("-00001-of-00004").size();
  const std::size_t middle = name.rfind("-of-");
  if (middle == std::string_view::npos || middle < 6) return 1;
  const auto numbers = match_numbers(name.substr(middle - 6, kLength), "-#-of-#");
  return numbers ? numbers->back() : 1;
}

/// A shard that is missing or unreadable becomes one in which every tensor is lost.
std::map<std::string, Checkpoint> salvage_shards(const Folder& folder, const Dict& weight_map) {
  std::map<std::string, Checkpoint> shards;
  std::map<std::string, std::string> damage;
  for (const auto& [tensor, file] : weight_map) {
    const std::string& name = file.text();
    Checkpoint& shard = shards[name];
    if (shard.root.is_none()) {
      shard.root = shard.tree.dict();
      damage[name] = folder.has_file(name) ? damage_in([&] { shard = folder.read(name); })
                                           : fmt::format("shard {} is missing", name);
    }
    if (!damage[name].empty())
      shard.tree.set(shard.root, tensor.text(), shard.tree.tensor(lost_value(damage[name])));
  }
  return shards;
}

std::map<std::string, Checkpoint> read_shards(const Folder& folder, const Dict& weight_map,
                                              const RunOptions& run) {
  std::map<std::string, Checkpoint> shards;
  Names names;
  Names missing;
  std::string lost_tensor;
  for (const auto& [tensor, file] : weight_map) {
    if (!shards.try_emplace(file.text()).second) continue;
    const bool is_missing = file.text().find('/') == std::string::npos && !folder.has_file(file.text());
    if (is_missing && missing.empty()) lost_tensor = tensor.text();
    (is_missing ? missing : names).push_back(file.text());
  }
  if (missing.size() == 1)
    corrupt("shard {} is missing; it holds tensor \"{}\"", missing.front(), lost_tensor);
  if (!missing.empty()) corrupt("the shards {} are missing", list_some(missing, missing.size()));
  read_each(folder, names, run,
            [&](std::size_t index, Checkpoint& shard) { shards.at(names[index]) = std::move(shard); });
  return shards;
}

}  // namespace

bool is_hub_folder(const Folder& folder) {
  return !entry_points(folder).empty();
}

void read_hub_folder(const Folder& folder, const OpenOptions& options, Checkpoint& out) {
  const Names names = entry_points(folder);
  if (names.size() > 1)
    ambiguous("the folder has several indexes ({}); open one of them instead of the folder",
              list_some(names));
  if (names.front().ends_with(".json")) {
    read_hub_index(folder, names.front(), options, out);
    return;
  }
  out = folder.read(names.front());
  out.metadata.erase(kShardingInfo);
  out.origin.format = Format::hub;
  out.origin.layout = fmt::format("Hub folder ({})", names.front());
}

bool is_hub_index(const ByteSource& file) {
  return trimmed(head_of(file)).starts_with('{') && file.size() <= kLargestIndex &&
         !starts_like_checkpoint(head_of(file)) &&
         file.read_all().find("\"weight_map\"") != std::string::npos;
}

DirectoryPtr folder_named_by_index(const Location& index, const RunOptions& run) {
  const DirectoryPtr folder = folder_at(parent_of(index));
  FileSet set{
      .name = folder->name(), .is_folder = true, .files = {{base_name(index.name()), file_at(index)}}};
  const std::set<std::string> listed = files_in_index(*file_at(index));
  const Names names(listed.begin(), listed.end());
  std::vector<SourcePtr> shards(names.size());
  Executor(run).run(names.size(), [&](std::size_t shard, Workspace& /*workspace*/) {
    shards[shard] = folder->file(names[shard]);
  });
  for (std::size_t shard = 0; shard < names.size(); ++shard) set.files.emplace(names[shard], shards[shard]);
  return directory_of(std::move(set));
}

void read_hub_index(const Folder& folder, const std::string& index_name, const OpenOptions& options,
                    Checkpoint& out) {
  const SourcePtr index = folder.directory->file(index_name);
  Tree json;
  const Value weight_map = in_file(index->name(), [&] {
    if (index->size() > kLargestIndex)
      corrupt("the index has {} bytes, but a Hub index can have at most {}", index->size(), kLargestIndex);
    return parse_json(index->read_all(), json).at("weight_map");
  });
  std::map<std::string, Checkpoint> shards = folder.is_salvaging()
                                                 ? salvage_shards(folder, weight_map.dict())
                                                 : read_shards(folder, weight_map.dict(), options.run);

  out.root = out.tree.dict();
  for (auto& [file, shard] : shards) shard.root = out.tree.copy(shard.root);
  for (const auto& [name, file] : weight_map.dict()) {
    const Checkpoint& shard = shards.at(file.text());
    const Value tensor = shard.root.get(name.text());
    if (tensor.is_none())
      fail_mixed(shard.origin.name,
                 fmt::format("the index lists this file for tensor \"{}\", but the file does not contain it",
                             name.text()));
    out.tree.set(out.root, name.text(), tensor);
  }
  for (const auto& [file, shard] : shards) {
    for (const std::string& name : keys_of(shard.root)) {
      if (!weight_map.get(name).is_string(file)) {
        fail_mixed(
            shard.origin.name,
            fmt::format("this file holds tensor \"{}\", but the index does not list it for this file", name));
      }
    }
    out.metadata.insert(shard.metadata.begin(), shard.metadata.end());
  }
  out.metadata.erase(kShardingInfo);
  out.origin.format = Format::hub;
  out.origin.layout = fmt::format("Hub folder ({})", counted(shards.size(), "shard"));
}

std::string why_hub_shard(const Checkpoint& file, const Folder* beside) {
  const Dict* entries = file.root.mapping();
  if (entries == nullptr || !std::ranges::all_of(*entries, is_tensor_like, &Dict::Entry::value)) return {};
  const std::string own = file_name_of(file);
  for (const std::string& name : beside != nullptr ? beside->listing.files : Names()) {
    if (name.find(".index.") == std::string::npos || !name.ends_with(".json")) continue;
    std::set<std::string> listed;
    try {
      listed = files_in_index(*beside->directory->file(name));
    } catch (const Error&) {
      continue;  // a neighbour that cannot be read says nothing about this file
    }
    if (listed.contains(own) && listed.size() > 1)
      return fmt::format("the file is one of the {} shards that {} lists", listed.size(), name);
  }
  const std::int64_t shards = shard_count_in(own);
  return shards > 1 ? fmt::format("the file is one of a Hub model's {} shards", shards) : "";
}

std::string hub_file_stem(const Folder* target, std::span<const Input> inputs) {
  if (target != nullptr) {
    if (const Names old = entry_points(*target); old.size() == 1 &&
                                                 !old.front().starts_with("pytorch_model") &&
                                                 !old.front().starts_with(kAdapterStem))
      return old.front().substr(0, std::min(old.front().find(".safetensors"), old.front().find(".bin")));
    if (target->has_file("config.json")) {
      const bool is_diffusers =
          target->text_or_nothing("config.json").find("\"_class_name\"") != std::string::npos;
      return std::string(is_diffusers ? kDiffusersStem : "model");
    }
  }
  const auto is_named_so = [](const Location& file) {
    return base_name(file.name()).starts_with(kDiffusersStem);
  };
  const bool is_from_diffusers = std::ranges::any_of(
      inputs, [&](const Input& input) { return std::ranges::any_of(input.files, is_named_so); });
  return std::string(is_from_diffusers ? kDiffusersStem : "model");
}

FolderPlan plan_hub_folder(const Safetensors& content, const std::string& stem,
                           std::uint64_t max_shard_size) {
  std::vector<Safetensors> shards = {{.metadata = content.metadata}};
  std::uint64_t in_shard = 0;
  std::uint64_t total = 0;
  for (const NamedTensor& named : content.tensors) {
    const std::uint64_t size = named.tensor.byte_size();
    total = checked_add(total, size);
    if (in_shard > 0 && in_shard + size > max_shard_size) {
      shards.push_back({.metadata = content.metadata});
      in_shard = 0;
    }
    shards.back().tensors.push_back(named);
    in_shard += size;
  }
  if (shards.size() == 1)
    return {{{stem + ".safetensors", plan_safetensors(shards.front())}}, content.tensors};

  FolderPlan folder{.sources = content.tensors};
  Tree tree;
  const Value index = tree.dict();
  tree.set(index, "metadata", tree.dict());
  tree.set(index.at("metadata"), "total_size", Value::integer(static_cast<std::int64_t>(total)));
  tree.set(index, "weight_map", tree.dict());
  for (const Safetensors& shard : shards) {
    const std::string name =
        fmt::format("{}-{:05}-of-{:05}.safetensors", stem, folder.files.size() + 1, shards.size());
    for (const NamedTensor& named : shard.tensors)
      tree.set(index.at("weight_map"), named.name, tree.string(name));
    folder.files.push_back({name, plan_safetensors(shard)});
  }
  folder.add_text(stem + ".safetensors.index.json", to_json(index, true));
  return folder;
}

}  // namespace ckpt
