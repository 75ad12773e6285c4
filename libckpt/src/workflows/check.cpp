#include "ckpt/check.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "codecs/zip_reader.hpp"
#include "formats/file.hpp"
#include "formats/ranks/families.hpp"
#include "formats/ranks/ranks.hpp"
#include "formats/torch/archive.hpp"
#include "io/fail.hpp"
#include "model/globals.hpp"
#include "model/numbers.hpp"
#include "model/quantization.hpp"
#include "model/soundness.hpp"
#include "model/tiles.hpp"
#include "ops/non_finite.hpp"
#include "ops/optimizer_fit.hpp"

namespace ckpt {
namespace {

/// `tensors` are some of the checkpoint's. Findings name them below `prefix`.
void check_tensors(const Checkpoint& checkpoint, std::vector<NamedTensor> tensors, std::string_view prefix,
                   const CheckOptions& options, CheckReport& report) {
  std::erase_if(tensors, [](const NamedTensor& named) { return !named.tensor.has_data(); });
  if (tensors.empty()) return;
  const std::vector<Part> parts = find_parts(checkpoint.root);
  const Quantization quantization(checkpoint.root);
  std::mutex mutex;
  std::vector<NonFinite> counts(tensors.size());
  const std::vector<std::string> damage = find_damage(
      tensors, checkpoint.origin.name, options.run, [&](const Tile& tile, std::span<const std::byte> bytes) {
        if (quantization.is_packed(tensors[tile.tensor].tensor)) return;
        const NonFinite found = count_non_finite(tensors[tile.tensor].tensor.dtype(), bytes);
        const std::scoped_lock lock(mutex);
        counts[tile.tensor].nans += found.nans;
        counts[tile.tensor].infinities += found.infinities;
      });
  report.tensors += tensors.size();
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const auto& [path, tensor] = tensors[index];
    if (!damage[index].empty()) {
      report.findings.push_back({Finding::Kind::damage, true, join_path(prefix, path), damage[index]});
      continue;
    }
    if (!is_covered_by_checksums(tensor)) ++report.tensors_without_checksum;
    const NonFinite numbers = counts[index];
    if (numbers.nans + numbers.infinities == 0) continue;
    const bool in_part = std::ranges::any_of(parts, [&path](const Part& part) { return part.holds(path); });
    report.findings.push_back(
        {Finding::Kind::non_finite, in_part && !options.allow_non_finite, join_path(prefix, path),
         fmt::format("{} NaN and {} infinite among {}", numbers.nans, numbers.infinities,
                     counted(static_cast<std::uint64_t>(tensor.numel()) * numbers_per_element(tensor.dtype()),
                             "value"))});
  }
}

void check_classes(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report) {
  const Origin& origin = checkpoint.origin;
  // A call runs as it is read, whether or not its result ends up in the checkpoint.
  std::set<std::string> names(origin.classes.begin(), origin.classes.end());
  // ShardedTensor names a class of its own through getattr.
  if (origin.format == Format::rank_files &&
      names.contains("torch.distributed._shard.sharded_tensor.api.ShardedTensor")) {
    names.erase("builtins.getattr");
  }
  // Shards and TorchScript have loaders of their own. For them, what counts is the tree that they give.
  if (origin.format != Format::torch_zip && origin.format != Format::torch_legacy) {
    std::erase_if(names, std::not_fn(is_dangerous_global));
  }
  std::ranges::move(refused_globals(checkpoint.root), std::inserter(names, names.end()));
  if (const int protocol = origin.pickle_protocol.value_or(2); protocol < 2 || protocol > 3) {
    report.findings.push_back({Finding::Kind::unknown_class, options.strict,
                               fmt::format("pickle protocol {}", protocol),
                               "weights_only=True refuses it; `ckpt convert` writes one that it takes"});
  }
  for (const std::string& name : names) {
    if (is_dangerous_global(name)) {
      report.findings.push_back({Finding::Kind::runs_code, true, name,
                                 "can run code or reach files; do not load this with weights_only=False"});
    } else if (!is_allowed_global(name)) {
      report.findings.push_back(
          {Finding::Kind::unknown_class, options.strict, name,
           "weights_only=True refuses it; `ckpt convert --safe` writes a file without it"});
    }
  }
}

void check_other_records(const SourcePtr& file, std::string_view subject, CheckReport& report) {
  if (!starts_like_zip(head_of(*file))) return;
  const std::string damage = damage_in([&] { TorchArchive(file).verify_other_records(); }, file->name());
  if (!damage.empty()) report.findings.push_back({Finding::Kind::damage, true, std::string(subject), damage});
}

/// The storages behind some tensors, by their file's name and their offset in it.
using Places = std::set<std::pair<std::string, std::uint64_t>>;

Places places_of(std::span<const NamedTensor> tensors) {
  Places places;
  for (const NamedTensor& named : tensors) {
    std::vector<const Storage*> storages;
    std::ignore = damage_in([&] {
      named.tensor.source().list_storages(storages);
      for (const Storage* storage : storages)
        places.emplace(storage->place().file->name(), storage->place().offset);
    });
  }
  return places;
}

/// A folder holds more than its tree: every rank's copy of the model, state that could not be named, and
/// files that other loaders read, such as a model.safetensors beside DeepSpeed's shards.
void check_rest_of_file(const Folder& folder, const std::string& name, const Places& checked,
                        const Names& judged_classes, const CheckOptions& options, CheckReport& report) {
  Checkpoint file;
  try {
    const SourcePtr source = folder.directory->file(name);
    // Tokenizers and data sets use these two endings too.
    const bool may_be_other = (name.ends_with(".bin") || name.ends_with(".pkl")) &&
                              !is_named_for_model(name) && !is_named_for_optimizer(name) &&
                              !name.starts_with("adapter_model");
    if (may_be_other && !starts_like_checkpoint(head_of(*source))) return;
    file = read_file(source);
  } catch (const Error& error) {
    report.findings.push_back({Finding::Kind::damage, true, name, error.message()});
    return;
  }
  std::vector<NamedTensor> unread = list_tensors(file.root);
  std::erase_if(unread, [&](const NamedTensor& named) {
    const Places own = places_of(std::span(&named, 1));
    return !own.empty() &&
           std::ranges::all_of(own, [&](const auto& place) { return checked.contains(place); });
  });
  check_tensors(file, std::move(unread), name, options, report);
  check_other_records(file.origin.file, name, report);
  for (const std::string& global : file.origin.classes) {
    if (std::ranges::count(judged_classes, global) == 0 && is_dangerous_global(global))
      report.findings.push_back({Finding::Kind::runs_code, true, global,
                                 fmt::format("can run code or reach files, and {} names it", name)});
  }
}

void check_rest_of_folder(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report) {
  const Origin& origin = checkpoint.origin;
  std::vector<Folder> folders = {Folder(origin.folder)};
  for (const std::string& name : Names(folders.front().listing.folders)) {
    if (origin.folder->folder(name)->name() == origin.name)
      folders.push_back(folders.front().folder(name));  // DeepSpeed's tag
  }
  const Places checked = places_of(list_tensors(checkpoint.root));
  for (const Folder& folder : folders) {
    for (const std::string& name : folder.listing.files) {
      if (has_checkpoint_extension(name) && !name.starts_with('.'))
        check_rest_of_file(folder, name, checked, origin.classes, options, report);
    }
  }
}

}  // namespace

std::string_view finding_name(Finding::Kind kind) {
  switch (kind) {
    case Finding::Kind::damage: return "damage";
    case Finding::Kind::non_finite: return "non-finite";
    case Finding::Kind::optimizer: return "optimizer";
    case Finding::Kind::runs_code: return "runs-code";
    case Finding::Kind::unknown_class: return "unknown-class";
  }
  return "unknown";
}

bool CheckReport::passed() const {
  return std::ranges::none_of(findings, &Finding::fails);
}

CheckReport check(const Checkpoint& checkpoint, const CheckOptions& options) {
  return in_file(checkpoint.origin.name, [&] {
    CheckReport report;
    check_tensors(checkpoint, list_tensors(checkpoint.root), {}, options, report);
    for (const Misfit& misfit : check_optimizer_fit(checkpoint.root))
      report.findings.push_back({Finding::Kind::optimizer, misfit.is_certain, misfit.path, misfit.text});
    check_classes(checkpoint, options, report);
    if (options.only_the_tree) return report;
    check_tensors(checkpoint, checkpoint.origin.copies, {}, options, report);
    if (checkpoint.origin.file) check_other_records(checkpoint.origin.file, {}, report);
    if (checkpoint.origin.folder) check_rest_of_folder(checkpoint, options, report);
    return report;
  });
}

}  // namespace ckpt
