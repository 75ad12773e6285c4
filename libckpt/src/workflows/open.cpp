#include "workflows/open.hpp"

#include <algorithm>

#include "ckpt/text.hpp"

#include "codecs/decompress.hpp"
#include "codecs/json.hpp"
#include "formats/file.hpp"
#include "formats/hub.hpp"
#include "formats/lone_file.hpp"
#include "io/fail.hpp"
#include "io/file_version.hpp"
#include "model/doubts.hpp"
#include "workflows/open_folder.hpp"
#include "workflows/packed_input.hpp"

namespace ckpt {
namespace {

Checkpoint open_plain_file(const SourcePtr& file, const Surroundings& around, const OpenOptions& options) {
  const std::string name = std::filesystem::path(file->name()).filename();
  if (name.ends_with(".distcp") || name == ".metadata")
    fail(ErrorKind::bad_request, file->name(), "it is a part of a DCP checkpoint; name its folder");
  Checkpoint out = read_file(file);
  doubt_if_one_shard(out, around, options);
  return out;
}

Checkpoint marked_compressed(Checkpoint checkpoint, std::string compression, std::vector<FileEntry> files) {
  checkpoint.origin.layout += compression == "ckz" ? ", packed" : ", in zstd";
  checkpoint.origin.compression = std::move(compression);
  checkpoint.origin.files = std::move(files);
  return checkpoint;
}

Checkpoint open_any_file(const SourcePtr& file, const Surroundings& around, const OpenOptions& options) {
  const std::string head = head_of(*file);
  if (starts_like_zstd(head) && !starts_like_checkpoint(head))
    return marked_compressed(open_plain_file(unzstd_to_spill(file), around, options), "zstd",
                             {{file->name(), file->size()}});
  if (!packed::starts_like_packed(head)) return open_plain_file(file, around, options);

  const PackedInput input = open_packed(file, options.base, options.run);
  const FileSet set = input.archive->files();
  return marked_compressed(set.is_folder ? open_folder(directory_of(set), options, /*is_salvaging=*/false)
                                         : open_plain_file(set.files.at(""), around, options),
                           "ckz", input.inputs);
}

Checkpoint open_path(const std::filesystem::path& path, const OpenOptions& options) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return open_folder(disk_directory(path), options, /*is_salvaging=*/false);
  std::string version = version_of(path);
  const SourcePtr file = file_source(path);
  Checkpoint out =
      is_hub_index(*file) ? open_hub_index(path, options) : open_any_file(file, Surroundings(path), options);
  out.origin.file_version = std::move(version);
  return out;
}

Checkpoint without_doubt(Checkpoint checkpoint, const OpenOptions& options) {
  const Origin& origin = checkpoint.origin;
  if (options.world_size && origin.world_size && origin.world_size != options.world_size) {
    fail(ErrorKind::corrupt, origin.name, "it has the files of {}, but the world size was given as {}",
         counted(static_cast<std::uint64_t>(*origin.world_size), "rank"), *options.world_size);
  }
  settle_doubts(checkpoint, options);
  if (options.drop_metadata) checkpoint.metadata = {{"format", "pt"}};
  return checkpoint;
}

}  // namespace

void require_options_used(std::span<const Origin> inputs, const OpenOptions& options) {
  const auto require = [&](bool is_given, std::string_view purpose, const auto& applies) {
    if (!is_given || std::ranges::any_of(inputs, applies)) return;
    if (inputs.size() != 1) bad_request("{}, and none of the inputs is one", purpose);
    fail(ErrorKind::bad_request, inputs.front().name, "{}, and this is {}", purpose, inputs.front().layout);
  };
  require(options.tag.has_value(), "--tag is for a DeepSpeed folder",
          [](const Origin& input) { return input.format == Format::deepspeed; });
  require(options.world_size > 1, "the number of ranks can be checked only for a folder of the ranks' shards",
          [](const Origin& input) { return input.world_size.has_value(); });
  require(options.sharded_by.has_value(), "--sharded-by is for a folder with one file per rank",
          [](const Origin& input) { return input.format == Format::rank_files; });
  require(options.base.has_value(), "--base is for a file that was packed against a base",
          [](const Origin& input) { return input.compression == "ckz" && input.files.size() > 1; });
}

Checkpoint accepted(Checkpoint checkpoint, const OpenOptions& options) {
  checkpoint = without_doubt(std::move(checkpoint), options);
  require_options_used(std::span(&checkpoint.origin, 1), options);
  return checkpoint;
}

Checkpoint open_one_of_several(const std::filesystem::path& path, const OpenOptions& options) {
  return without_doubt(open_path(path, options), options);
}

Checkpoint open(const std::filesystem::path& path, const OpenOptions& options) {
  return accepted(open_path(path, options), options);
}

Checkpoint open(const SourcePtr& file, const OpenOptions& options) {
  return accepted(open_any_file(file, {}, options), options);
}

Checkpoint open(const DirectoryPtr& folder, const OpenOptions& options) {
  return accepted(open_folder(folder, options, /*is_salvaging=*/false), options);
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
