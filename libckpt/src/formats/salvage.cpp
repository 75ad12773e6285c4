#include "formats/salvage.hpp"

#include <algorithm>

#include "ckpt/roles.hpp"

#include "base/fail.hpp"
#include "formats/any_folder.hpp"
#include "formats/lost_ranks.hpp"
#include "formats/ranks/families.hpp"
#include "formats/ranks/ranks.hpp"
#include "formats/table.hpp"
#include "pytorch/names.hpp"

namespace ckpt {
namespace {

/// With a rank missing, the others' optimizer state may as well look ambiguous as damaged, or seem to
/// contradict the user's parameter list.
std::string refusal_of(const std::function<void()>& work, const std::string& folder) {
  try {
    return damage_in(work, folder);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::ambiguous && error.kind() != ErrorKind::bad_request) throw;
    return describe(error, folder);
  }
}

/// The one whole state dict of a rank's file; None if it has slices, or several.
Value whole_model_in(const Checkpoint& file) {
  const std::vector<Part> models = find_parts(file.root, Role::weights);
  if (holds_one_ranks_parts(file.root) || models.size() != 1) return {};
  const Value weights = models.front().value;
  const auto is_flat = [](const std::string& key) { return key.find("flat_param") != std::string::npos; };
  return std::ranges::any_of(keys_of(weights), is_flat) ? Value() : weights;
}

/// Under DDP and ZeroRedundancyOptimizer, every rank's file may have the whole model.
std::optional<Checkpoint> from_one_rank_file(const Folder& folder) {
  std::optional<Checkpoint> first;
  for (const std::string& name : folder.listing.files) {
    Checkpoint file;
    if (!has_checkpoint_extension(name) || !damage_in([&] { file = folder.read(name); }).empty()) continue;
    const Value weights = whole_model_in(file);
    if (weights.is_none()) continue;
    if (first && keys_of(first->root.at("model")) != keys_of(weights))
      return std::nullopt;  // each has its own layers
    if (first) continue;
    file.root = file.tree.dict();
    file.tree.set(file.root, "model", weights);
    file.warn(fmt::format(
        "the model was recovered from {} alone, so it is incomplete if the missing ranks held other layers",
        name));
    file.origin.name = folder.name();
    file.origin.format = Format::rank_files;
    first = std::move(file);
  }
  return first;
}

/// Rank files open without a model, where nothing records that there was one.
Checkpoint with_nothing_overlooked(Checkpoint checkpoint) {
  if (checkpoint.origin.format == Format::rank_files &&
      std::ranges::all_of(find_parts(checkpoint.root),
                          [](const Part& part) { return part.role == Role::optimizer; }))
    report_loss(checkpoint, "model", "no file holds it");
  return checkpoint;
}

/// A lost last rank leaves no gap in the files' numbers.
bool opens_with_one_more_rank(const DirectoryPtr& directory, OpenOptions options) {
  try {
    for (const Family& family : find_families(Folder(directory)))
      options.world_size = std::max(options.world_size.value_or(0), family.count() + 1);
    std::ignore = read_folder(directory, options, Reading::probe);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Remedies remedies_to_salvage(const Error& obstacle, const DirectoryPtr& directory,
                             const OpenOptions& options) {
  Remedies remedies = obstacle.remedies();
  std::erase_if(remedies, [](const Remedy& remedy) { return remedy.action == Action::weights_only; });
  if (!options.world_size && !has_remedy(obstacle, Action::give_world_size) &&
      opens_with_one_more_rank(directory, options))
    remedies.push_back({Action::give_world_size, "if the last rank's file is missing"});
  return remedies;
}

}  // namespace

std::optional<Checkpoint> salvage_weights_of_ranks(const DirectoryPtr& directory, const OpenOptions& options,
                                                   Reading reading) {
  OpenOptions weights_only = options;
  weights_only.skip_optimizer = true;
  std::optional<Checkpoint> opened;
  if (refusal_of([&] { opened = read_folder(directory, weights_only, reading); }, {}).empty()) return opened;
  Folder folder(directory);
  folder.reading = reading;
  return from_one_rank_file(folder);
}

Checkpoint salvage_folder(const DirectoryPtr& directory, const OpenOptions& options, Reading reading) {
  std::optional<Checkpoint> opened;
  const std::string reason = refusal_of(
      [&] {
        Checkpoint whole = read_folder(directory, options);
        if (options.world_size > whole.origin.world_size.value_or(INT64_MAX))
          corrupt("the folder has the files of only {} of {} ranks", *whole.origin.world_size,
                  *options.world_size);
        opened = std::move(whole);
      },
      directory->name());
  std::optional<Error> obstacle;
  try {
    if (!opened) opened = read_folder(directory, options, reading);
  } catch (const Error& error) {
    if (is_external(error) || error.kind() == ErrorKind::bad_request) throw;
    obstacle = error;
  }
  if (opened && options.world_size > opened->origin.world_size.value_or(INT64_MAX)) opened.reset();
  if (opened) return with_nothing_overlooked(std::move(*opened));

  Remedies remedies;
  if (const FolderReader* reader = reader_for(Folder(directory));
      reader != nullptr && reader->salvage_weights != nullptr) {
    opened = reader->salvage_weights(directory, options, reading);
    if (obstacle) remedies = remedies_to_salvage(*obstacle, directory, options);
  }
  if (!opened && obstacle && obstacle->kind() == ErrorKind::unsupported) throw Error(*obstacle);
  if (!opened) fail(ErrorKind::corrupt, directory->name(), remedies, "nothing can be rescued: {}", reason);
  report_loss(*opened, "optimizer", reason);
  if (obstacle && !options.skip_optimizer)
    opened->warn("the optimizer state in the remaining files cannot be rescued: " +
                     describe(*obstacle, directory->name()),
                 remedies);
  if (options.world_size) opened->origin.world_size = options.world_size;
  return std::move(*opened);
}

}  // namespace ckpt
