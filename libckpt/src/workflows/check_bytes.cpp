#include "workflows/check_bytes.hpp"

#include <algorithm>
#include <mutex>
#include <set>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "codecs/sha256.hpp"
#include "codecs/zip_reader.hpp"
#include "formats/file.hpp"
#include "formats/folder.hpp"
#include "formats/ranks/families.hpp"
#include "formats/ranks/ranks.hpp"
#include "formats/torch/archive.hpp"
#include "ops/non_finite.hpp"
#include "ops/optimizer_fit.hpp"
#include "pytorch/globals.hpp"
#include "pytorch/quantization.hpp"
#include "stream/soundness.hpp"
#include "stream/zero_runs.hpp"
#include "tensor/numbers.hpp"
#include "tensor/source.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"
#include "workflows/side_files.hpp"

namespace ckpt {
namespace {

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

/// Each block has its checksum verified as it is read.
void check_packed_file(const ByteSource& file, const std::string& subject, const CheckOptions& options,
                       CheckReport& report) {
  Executor executor(options.run);
  const std::string damage = damage_in([&] { std::ignore = sha256_of(file, executor); });
  if (!damage.empty()) report.findings.push_back({Finding::Kind::damage, true, subject, damage});
}

void check_packed_folder(const Directory& folder, const std::string& path, const CheckOptions& options,
                         CheckReport& report) {
  const Directory::Listing listing = folder.list();
  for (const std::string& name : listing.files)
    check_packed_file(*folder.file(name), join_path(path, name), options, report);
  for (const std::string& name : listing.folders)
    check_packed_folder(*folder.folder(name), join_path(path, name), options, report);
}

/// What the folder's own reader has not judged.
void check_side_file(const Checkpoint& file, const std::string& name, const CheckOptions& options,
                     CheckReport& report) {
  for (const Misfit& misfit : check_optimizer_fit(file.root)) {
    if (misfit.is_certain)
      report.findings.push_back({Finding::Kind::optimizer, true, join_path(name, misfit.path), misfit.text});
  }
  for (const std::string& global : file.provenance->classes) {
    if (is_dangerous_global(global)) {
      report.findings.push_back({Finding::Kind::runs_code, true, global,
                                 fmt::format("it can run code or reach files, and {} names it", name)});
    } else if (options.strict && !is_allowed_global(global)) {
      report.findings.push_back(
          {Finding::Kind::unknown_class, true, global,
           fmt::format("torch.load refuses it with weights_only=True, and {} names it", name)});
    }
  }
}

void check_rest_of_file(const Provenance& provenance, const Directory& folder, const std::string& name,
                        const Places& checked, const CheckOptions& options, CheckReport& report) {
  std::optional<Checkpoint> file;
  try {
    file = read_side_file(folder, name);
  } catch (const Error& error) {
    report.findings.push_back({Finding::Kind::damage, true, name, describe(error, error.where())});
  }
  if (!file) return;
  std::vector<NamedTensor> unread = list_tensors(file->root);
  std::erase_if(unread, [&](const NamedTensor& named) {
    const Places own = places_of(std::span(&named, 1));
    return !own.empty() &&
           std::ranges::all_of(own, [&](const auto& place) { return checked.contains(place); });
  });
  check_tensors(*file, std::move(unread), name, options, report);
  check_other_records(file->provenance->file, name, report);
  if (std::ranges::binary_search(provenance.side_files, name)) check_side_file(*file, name, options, report);
}

void check_rest_of_folder(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report) {
  const Provenance& provenance = *checkpoint.provenance;
  std::vector<DirectoryPtr> folders = {provenance.folder};
  for (const std::string& name : provenance.folder->list().folders) {
    if (DirectoryPtr tag = provenance.folder->folder(name); tag->name() == checkpoint.origin.name)
      folders.push_back(std::move(tag));
  }
  const Places checked = places_of(list_tensors(checkpoint.root));
  for (const DirectoryPtr& folder : folders) {
    for (const Folder listed(folder); const std::string& name : listed.listing.files) {
      if (has_checkpoint_extension(name) && !name.starts_with('.'))
        check_rest_of_file(provenance, *folder, name, checked, options, report);
    }
  }
}

}  // namespace

void check_for_zeros(std::span<const NamedTensor> tensors, std::string_view prefix,
                     const CheckOptions& options, CheckReport& report) {
  if (options.accept_zeros) return;
  const std::vector<bool> unwritten = find_unwritten(tensors, Evidence::strong, options.run);
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (unwritten[index])
      report.findings.push_back(
          {Finding::Kind::damage,
           true,
           join_path(prefix, tensors[index].name),
           "the file is all zeros from the middle of a tensor to its end, as an unfinished copy leaves it",
           {{Action::accept_zeros, "if the zeros are real values"}}});
  }
}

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
  if (std::ranges::all_of(damage, &std::string::empty)) check_for_zeros(tensors, prefix, options, report);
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
        {Finding::Kind::non_finite,
         in_part && !options.allow_non_finite && !is_by_design(numbers, tensors[index]),
         join_path(prefix, path),
         fmt::format("{} NaN and {} infinite among {}", numbers.nans, numbers.infinities,
                     counted(static_cast<std::uint64_t>(tensor.numel()) * numbers_per_element(tensor.dtype()),
                             "value"))});
  }
}

void check_all_else(const Checkpoint& checkpoint, const CheckOptions& options, CheckReport& report) {
  const Provenance& provenance = *checkpoint.provenance;
  check_tensors(checkpoint, provenance.copies, {}, options, report);
  if (provenance.file) check_other_records(provenance.file, {}, report);
  if (provenance.folder) check_rest_of_folder(checkpoint, options, report);
  if (!provenance.is_packed || !report.passed()) return;
  provenance.folder ? check_packed_folder(*provenance.folder, {}, options, report)
                    : check_packed_file(*provenance.file, {}, options, report);
}

}  // namespace ckpt
