// Lets the reader of a sharded folder go on without some ranks' files, when it salvages.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "formats/folder.hpp"

namespace ckpt {

/// The files of one kind that the ranks saved.
struct SavedRanks {
  std::vector<std::string> files;   ///< By rank. A missing file has the name that it should have.
  std::vector<std::string> losses;  ///< By rank: why the file does not open, or nothing.
  /// The lowest rank that has the most intact tensors outside its optimizer state.
  std::size_t fullest = 0;
};

/// Throws as require_all_ranks() does, unless the folder is being salvaged and some of the files open.
[[nodiscard]] SavedRanks find_saved_ranks(const Folder& folder, const RankFiles& files, std::int64_t count,
                                          const std::function<std::string(std::int64_t)>& name_of,
                                          const RunOptions& run);

/// Has recover() list a loss that is no entry of the checkpoint, under this name. The root must be a dict.
void report_loss(Checkpoint& out, std::string_view name, std::string reason);

[[nodiscard]] bool has_losses(const std::vector<std::string>& losses);

/// Like read_each(). For a lost file, `use` gets a stand-in: the content of the fullest file, in which all
/// tensors but the scalars are lost.
void read_each_rank(const Folder& folder, const SavedRanks& ranks, const RunOptions& run,
                    const std::function<void(std::size_t, Checkpoint&)>& use);

}  // namespace ckpt
