#include <algorithm>

#include "ckpt/pack.hpp"
#include "ckpt/text.hpp"

#include "io/fail.hpp"
#include "io/staging.hpp"
#include "model/roles.hpp"
#include "workflows/open_folder.hpp"
#include "workflows/packed_input.hpp"
#include "workflows/packed_neighbours.hpp"
#include "workflows/regions.hpp"
#include "workflows/target.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;
using packed::Block;

/// Whether a packed folder has optimizer state; nullopt if it is no checkpoint.
std::optional<bool> has_optimizer_state(const FileSet& folder) {
  try {
    return holds_optimizer_state(open_folder(directory_of(folder), {}, /*is_salvaging=*/false).root);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return error.kind() == ErrorKind::ambiguous ? std::optional(true)
                                                : std::nullopt;  // its order is not settled
  }
}

class Unpacker {
 public:
  Unpacker(const packed::Archive& archive, const PackOptions& options, const Access& access)
      : archive_(archive), options_(options), access_(access), executor_(options.run) {
    for (const packed::FileRecord& record : archive.index().files) executor_.expect(record.size);
  }

  void to_file(const fs::path& path) {
    restore(archive_.index().files.front(), StagedFile(path, options_.overwrite, options_.sync, access_));
  }

  void to_folder(const FolderTarget& target) {
    StagedFolder staged(target.path);
    for (const std::string& folder : archive_.index().folders)
      create_folders(staged.temporary_path() / folder);
    for (const packed::FileRecord& record : archive_.index().files)
      restore(record, StagedFile(staged.temporary_path() / record.name, false, options_.sync || target.exists,
                                 access_));
    target.exists ? staged.replace(target.superseded, target.versions)
                  : staged.commit(options_.sync, access_);
  }

 private:
  void restore(const packed::FileRecord& record, StagedFile sink) {
    sink.reserve(record.size);
    Sha256 sha;
    std::vector<const Block*> damaged;
    executor_.run_in_turns(record.blocks.size(),
                           [&](std::size_t index, Workspace& workspace, const Executor::InTurn& in_turn) {
                             const Block& block = record.blocks[index];
                             const std::span<std::byte> bytes = workspace.first.take(block.size);
                             const bool is_sound = archive_.decode(block, bytes);
                             in_turn([&] {
                               sha.add(bytes);
                               if (!is_sound) damaged.push_back(&block);
                             });
                             if (is_sound) sink.write(block.offset, bytes);
                             executor_.advance(block.size);
                           });
    if (!damaged.empty()) fail_damaged(record, damaged);
    if (const Sha256::Digest digest = sha.finish(); digest != record.sha256)
      corrupt("damaged: {} comes out with the SHA-256 {}, but {} was stored",
              record.name.empty() ? "it" : record.name, hex(digest), hex(record.sha256));
    executor_.throw_if_cancelled();
    sink.commit();
  }

  [[noreturn]] void fail_damaged(const packed::FileRecord& record,
                                 const std::vector<const Block*>& blocks) const {
    std::vector<std::string> tensors;
    Regions regions = find_regions(archive_.files(), options_.run);
    for (const packed::Region& region : regions[record.name]) {
      const auto next = std::ranges::upper_bound(
          blocks, region.offset, {}, [](const Block* block) { return block->offset + block->size; });
      if (next != blocks.end() && (*next)->offset < region.offset + region.size)
        tensors.push_back('"' + region.name + '"');
    }
    corrupt("damaged: {}, the first at byte {}, in {}{}; copy the file again",
            counted(blocks.size(), "block fails its checksum", "blocks fail their checksums"),
            blocks.front()->stored_offset,
            tensors.empty() ? "the metadata"
                            : (tensors.size() == 1 ? "tensor " : "tensors ") + list_some(tensors, 8),
            record.name.empty() ? "" : " of " + record.name);
  }

  const packed::Archive& archive_;
  const PackOptions& options_;
  Access access_;
  Executor executor_;
};

}  // namespace

Packed unpack(const fs::path& input, const fs::path& output, const PackOptions& options) {
  const PackedInput opened = open_packed(file_source(input), options.base, options.run);
  const packed::Index& index = opened.archive->index();
  const Origin origin{.files = opened.inputs};
  if (options.base && index.base_files.empty())
    fail(ErrorKind::bad_request, input, "it was not packed against a base; leave out --base");
  std::optional<FolderTarget> folder;
  if (index.is_folder) {
    const std::optional<bool> has_optimizer =
        path_exists(output) ? has_optimizer_state(opened.archive->files()) : std::nullopt;
    folder = require_folder_target(origin, output, options.overwrite, has_optimizer.value_or(true));
    if (!has_optimizer) folder->superseded.clear();  // other files take no checkpoint's place
    // Unlike a checkpoint that we write, a packed folder may bring its own config.json.
    if (std::error_code ignored; folder->exists && !options.overwrite && !fs::is_empty(folder->path, ignored))
      fail(ErrorKind::bad_request, output, "it exists already; pass --force to unpack into it");
  } else {
    require_not_an_input(origin, output);
    require_file_target(output, options.overwrite);
    require_not_the_only_base(output, &index);
  }
  for (std::size_t position = 0; position < index.base_files.size(); ++position)
    opened.base->verify(position);
  if (!options.dry_run) {
    Unpacker unpacker(*opened.archive, options, access_of(origin));
    in_file(input, [&] { folder ? unpacker.to_folder(*folder) : unpacker.to_file(output); });
  }
  Packed result = describe(index, opened.inputs.front().size);
  if (folder && !folder->superseded.empty())
    result.notes.push_back(
        {Note::Level::warning,
         "this takes the place of " +
             list_some(std::vector<std::string>(folder->superseded.begin(), folder->superseded.end()))});
  return result;
}

}  // namespace ckpt
