#include "ckpt/open.hpp"

#include <algorithm>

#include "codecs/decompress.hpp"
#include "codecs/json.hpp"
#include "formats/file.hpp"
#include "formats/hub.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/fail.hpp"
#include "workflows/open_folder.hpp"
#include "workflows/packed_input.hpp"

namespace ckpt {
namespace {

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
  return is_hub_index(*file) ? open_hub_index(path, options) : open(file, options);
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
  return open_folder(folder, options, /*is_salvaging=*/false);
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
