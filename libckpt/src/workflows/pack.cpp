#include "ckpt/pack.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "base/fail.hpp"
#include "codecs/decompress.hpp"
#include "formats/file.hpp"
#include "formats/packed/input.hpp"
#include "formats/packed/regions.hpp"
#include "pytorch/names.hpp"
#include "workflows/packed_neighbours.hpp"
#include "workflows/packed_report.hpp"
#include "workflows/target.hpp"

namespace ckpt {
namespace {

using packed::Region;

/// Finds a tensor in the base: in the file of the same name if it can, as each rank has its own part, and
/// else in any. A wrong match would cost only room.
class BaseMatcher {
 public:
  BaseMatcher(const BaseFiles& base, const RunOptions& run)
      : base_(base), regions_(find_regions(base.set(), run)) {
    for (const auto& [path, regions] : regions_) {
      for (const Region& region : regions) {
        for (const std::string& key : keys_of(path, region)) known_.try_emplace(key, &path, region.offset);
      }
    }
  }

  /// Adds the files that it uses to the index, as yet without their digests.
  void match(const std::string& path, Region& region, packed::Index& index) {
    for (const std::string& key : keys_of(path, region)) {
      const auto found = known_.find(key);
      if (found == known_.end()) continue;
      const auto [base_path, offset] = found->second;
      const SourcePtr& file = base_.set().files.at(*base_path);
      const auto [position, is_new] = positions_.try_emplace(base_path, index.base_files.size());
      if (is_new) index.base_files.push_back({*base_path, file->size()});
      region.in_base = {file, position->second, offset};
      return;
    }
  }

 private:
  /// From the closest match to the loosest, which is the name in its state dict without wrappers.
  static std::array<std::string, 3> keys_of(const std::string& path, const Region& region) {
    const std::string last = region.name.substr(region.name.rfind('/') + 1);
    const std::string kind = fmt::format("{} {}", dtype_name(region.dtype), region.size);
    // A DeepSpeed tag, and so the folder, differs from save to save.
    const std::string file =
        path.substr(path.find("/zero/") != std::string::npos ? path.find("/zero/") : path.rfind('/') + 1);
    return {fmt::format("file {} {} {}", kind, file, region.name),
            fmt::format("path {} {}", kind, region.name),
            fmt::format("name {} {}", kind, Unwrapping::of({last})(last))};
  }

  const BaseFiles& base_;
  Regions regions_;
  std::unordered_map<std::string, std::pair<const std::string*, std::uint64_t>> known_;
  std::map<const std::string*, std::uint32_t> positions_;
};

void require_packable(const FileSet& input, const PackOptions& options) {
  if (options.level < 1 || options.level > kHighestPackLevel)
    bad_request("the level is {}, but must be from 1 to {}", options.level, kHighestPackLevel);
  if (input.is_folder && input.files.empty())
    fail(ErrorKind::bad_request, input.name, "the folder holds no file");
  if (!input.is_folder && packed::starts_like_packed(head_of(*input.files.at(""))))
    fail(ErrorKind::bad_request, input.name, "it is packed already");
  if (!input.is_folder && starts_like_zstd(head_of(*input.files.at(""))))
    fail(ErrorKind::bad_request, input.name, "it is compressed already; run `zstd -d` first");
}

/// The input is often deleted next, and nothing would then restore it.
void require_independent(const BaseFiles& base, const Input& input) {
  const auto resolved = [](const Location& file) {
    return std::pair(file.store()->is_remote() ? nullptr : file.store(), file.store()->resolve(file.name()));
  };
  std::set<std::pair<std::shared_ptr<const Store>, std::string>> own;
  std::ranges::transform(input.files, std::inserter(own, own.end()), resolved);
  for (const Input& link : base.inputs()) {
    for (const Location& file : link.files) {
      if (own.contains(resolved(file)))
        fail(ErrorKind::bad_request, file.name(),
             "the base is this input itself, or was packed against it, so the packed file could not restore "
             "it");
    }
  }
}

void refer_to_base(const BaseFiles& base, Regions& regions, packed::Index& index,
                   const PackOptions& options) {
  BaseMatcher matcher(base, options.run);
  for (auto& [file, in_file] : regions) {
    for (Region& region : in_file) matcher.match(file, region, index);
  }
  const Location& location = options.bases.front();
  if (index.base_files.empty())
    fail(ErrorKind::bad_request, location.name(),
         "this base has no tensor of the same name, dtype and size as one of the input's");
  index.base_name = base_name(absolute(location).name());
  for (packed::FileRecord& record : index.base_files) {
    if (!options.dry_run) record.sha256 = base.sha256(record.name);
  }
}

/// A truncated packed file keeps its start, so the files that others cannot be read without come first:
/// those without tensors, such as an index, and then the model's.
std::vector<packed::FileRecord> in_packing_order(const FileSet& set, const Regions& regions) {
  std::vector<packed::FileRecord> files;
  for (const auto& [path, file] : set.files) files.push_back({path, file->size()});
  std::ranges::stable_sort(files, {}, [&](const packed::FileRecord& file) {
    const auto found = regions.find(file.name);
    return std::pair(found != regions.end() && !found->second.empty(),
                     file.name.find("model", file.name.rfind('/') + 1) == std::string::npos);
  });
  return files;
}

}  // namespace

Packed pack(const Location& input, const Location& output, const PackOptions& options) {
  const FileSet set = file_set_at(input);
  require_packable(set, options);
  std::vector<Input> inputs = {input_of(input, set)};
  require_not_an_input(inputs, output);
  require_file_target(output, options.overwrite);
  if (lies_inside(input, output))
    fail(ErrorKind::bad_request, output.name(), "the output lies inside the input; name a place outside {}",
         input.name());
  const std::string replaced = options.overwrite ? version_of(output) : "";

  Regions regions = find_regions(set, options.run);
  const bool has_tensors = !regions.empty();
  packed::Index index{
      set.is_folder, {set.folders.begin(), set.folders.end()}, in_packing_order(set, regions)};
  if (!options.bases.empty()) {
    const BaseFiles base(options.bases.front(), std::span(options.bases).subspan(1), options.run);
    require_bases_used(options.bases, base.inputs());
    require_not_an_input(base.inputs(), output);
    require_independent(base, inputs.front());
    refer_to_base(base, regions, index, options);
    // With the input, the difference gives the base away.
    std::ranges::copy(base.inputs(), std::back_inserter(inputs));
  }

  std::uint64_t packed_size = 0;
  if (!options.dry_run) {
    WriteRules rules = rules_for(output, inputs, options.sync);
    for (const std::string& folder : set.folders) rules.sources.push_back(input / folder);
    FileOutput file_output(output, rules, replaced);
    Executor executor(options.run);
    for (const auto& [path, file] : set.files) executor.expect(file->size());
    packed::Writer writer(file_output.sink(), index, options.level, executor);
    for (packed::FileRecord& record : index.files)
      record = writer.add(record.name, *set.files.at(record.name), std::move(regions[record.name]));
    packed_size = writer.finish(index);
    if (!options.bases.empty()) require_no_cycle(index, input, output, options.bases.front());
    require_not_the_only_base(output, &index);
    executor.throw_if_cancelled();
    file_output.commit();
  }
  Packed result = report_of(index, packed_size);
  if (!has_tensors)
    result.notes.push_back(
        {Note::Level::warning,
         fmt::format("{} does not open as a checkpoint, so it is compressed with plain zstd", set.name)});
  return result;
}

}  // namespace ckpt
