#include <algorithm>
#include <ranges>

#include "ckpt/pack.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/any_folder.hpp"
#include "formats/packed/input.hpp"
#include "formats/packed/regions.hpp"
#include "pytorch/roles.hpp"
#include "workflows/packed_neighbours.hpp"
#include "workflows/packed_report.hpp"
#include "workflows/target.hpp"

namespace ckpt {
namespace {

using packed::Block;

/// Whether a packed folder has optimizer state; nullopt if it is no checkpoint.
std::optional<bool> has_optimizer_state(const FileSet& folder) {
  try {
    return holds_optimizer_state(read_folder(directory_of(folder), {}).root);
  } catch (const Error& error) {
    if (is_external(error)) throw;
    return error.kind() == ErrorKind::ambiguous ? std::optional(true)
                                                : std::nullopt;  // its order is not settled
  }
}

class Unpacker {
 public:
  Unpacker(const packed::Archive& archive, const RunOptions& run)
      : archive_(archive), run_(run), executor_(run) {
    for (const packed::FileRecord& record : archive.index().files) executor_.expect(record.size);
  }

  void to_file(FileOutput output) {
    restore(archive_.index().files.front(), output.sink());
    output.commit();
  }

  void to_folder(const FolderTarget& target, const WriteRules& rules) {
    const packed::Index& index = archive_.index();
    const std::unique_ptr<Transaction> transaction = target.begin(rules);
    for (const std::string& folder : index.folders) transaction->create_folder(folder);
    for (const packed::FileRecord& record : index.files) {
      const std::unique_ptr<StagedFile> file = transaction->create(record.name);
      restore(record, *file);
      file->finish();
    }
    const auto opens_folder = std::ranges::find_if(index.files, [](const packed::FileRecord& record) {
      return record.name == ".metadata" || record.name == "latest" || record.name.ends_with(".index.json");
    });
    target.commit(*transaction, opens_folder == index.files.end() ? "" : opens_folder->name);
  }

 private:
  void restore(const packed::FileRecord& record, ByteSink& sink) {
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
      corrupt("the packed file is damaged: {} comes out with the SHA-256 {}, but {} was stored",
              record.name.empty() ? "it" : record.name, hex(digest), hex(record.sha256));
    executor_.throw_if_cancelled();
  }

  [[noreturn]] void fail_damaged(const packed::FileRecord& record,
                                 const std::vector<const Block*>& blocks) const {
    std::vector<std::string> tensors;
    Regions regions = find_regions(archive_.files(), run_);
    for (const packed::Region& region : regions[record.name]) {
      const auto next = std::ranges::upper_bound(
          blocks, region.offset, {}, [](const Block* block) { return block->offset + block->size; });
      if (next != blocks.end() && (*next)->offset < region.offset + region.size)
        tensors.push_back('"' + region.name + '"');
    }
    corrupt("the packed file is damaged: {}, the first at byte {}, in {}{}; copy the file again",
            counted(blocks.size(), "block fails its checksum", "blocks fail their checksums"),
            blocks.front()->stored_offset,
            tensors.empty() ? "the metadata"
                            : (tensors.size() == 1 ? "tensor " : "tensors ") + list_some(tensors, 8),
            record.name.empty() ? "" : " of " + record.name);
  }

  const packed::Archive& archive_;
  const RunOptions& run_;
  Executor executor_;
};

FolderTarget target_for(const PackedInput& opened, const Location& output, bool overwrite) {
  const std::optional<bool> has_optimizer =
      exists(output) ? has_optimizer_state(opened.archive->files()) : std::nullopt;
  FolderTarget target = require_folder_target(opened.inputs, output, overwrite, has_optimizer.value_or(true));
  if (!has_optimizer) target.superseded.clear();  // other files take no checkpoint's place
  // Unlike a checkpoint that we write, a packed folder may bring its own config.json.
  if (!overwrite && !target.listing.files.empty())
    fail(ErrorKind::exists, output.name(), {{Action::overwrite, "to unpack into it"}},
         "the output exists already");
  for (const packed::FileRecord& record : opened.archive->index().files) {
    if (const Location file = output / record.name; overwrite && exists(file)) {
      require_not_an_input(opened.inputs, file);
      require_file_target(file, overwrite);
      target.superseded.try_emplace(record.name, version_of(file));
    }
  }
  return target;
}

}  // namespace

Packed unpack(const Location& input, const Location& output, const PackOptions& options) {
  const PackedInput opened = open_packed(file_at(input), input, options.bases, options.run);
  const packed::Index& index = opened.archive->index();
  require_bases_used(options.bases, opened.inputs);
  std::optional<FolderTarget> folder;
  if (index.is_folder) {
    folder = target_for(opened, output, options.overwrite);
  } else {
    require_not_an_input(opened.inputs, output);
    require_file_target(output, options.overwrite);
    require_not_the_only_base(output, &index);
  }
  const std::string replaced = options.overwrite ? version_of(output) : "";
  for (std::size_t position = 0; position < index.base_files.size(); ++position)
    opened.base->verify(position);
  if (!options.dry_run) {
    Unpacker unpacker(*opened.archive, options.run);
    const WriteRules rules = rules_for(output, opened.inputs, options.sync);
    in_file(input.name(), [&] {
      folder ? unpacker.to_folder(*folder, rules) : unpacker.to_file({output, rules, replaced});
    });
  }
  Packed result = report_of(index, opened.files.front().size);
  if (folder && !folder->superseded.empty())
    result.notes.push_back(
        {Note::Level::warning, "the output takes the place of " + list_some(folder->superseded_names())});
  return result;
}

}  // namespace ckpt
