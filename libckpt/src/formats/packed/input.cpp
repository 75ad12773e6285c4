#include "formats/packed/input.hpp"

#include <algorithm>
#include <optional>
#include <ranges>

#include "base/fail.hpp"
#include "formats/file.hpp"
#include "io/locations.hpp"

namespace ckpt {
namespace {

class FoundBase final : public packed::Base {
 public:
  FoundBase(std::string packed_name, const packed::Index& index, std::optional<BaseFiles> found)
      : packed_name_(std::move(packed_name)),
        name_(index.base_name),
        records_(index.base_files),
        found_(std::move(found)) {}

  const ByteSource& file(std::size_t position) const override {
    const packed::FileRecord& record = records_[position];
    if (!found_) refuse(record, "that base is not beside it");
    const auto file = found_->set().files.find(record.name);
    if (file == found_->set().files.end() || file->second->size() != record.size) refuse_wrong(record);
    return *file->second;
  }

  void verify(std::size_t position) const override {
    std::ignore = file(position);
    if (found_->sha256(records_[position].name) != records_[position].sha256)
      refuse_wrong(records_[position]);
  }

 private:
  [[noreturn]] void refuse_wrong(const packed::FileRecord& record) const {
    refuse(record, found_->set().name + " is another checkpoint");
  }

  [[noreturn]] void refuse(const packed::FileRecord& record, std::string_view problem) const {
    fail(ErrorKind::bad_request, packed_name_, {{Action::give_base, "with the path of that base"}},
         "it was packed against the base {} (SHA-256 {}), and {}",
         record.name.empty() ? name_ : name_ + '/' + record.name, hex(record.sha256), problem);
  }

  std::string packed_name_;
  std::string name_;
  std::vector<packed::FileRecord> records_;
  std::optional<BaseFiles> found_;
};

bool is_packed(const Location& location) {
  return is_file(location) && packed::starts_like_packed(head_of(*file_at(location)));
}

/// A packed candidate has its digests on record. A plain one is read, unless its size rules it out.
bool is_the_base(const Location& candidate, const packed::FileRecord& wanted, const RunOptions& run) {
  if (is_packed(candidate)) {
    bool holds = false;
    std::ignore = damage_in([&] {
      holds = std::ranges::count(packed::read_index(file_at(candidate)).files, wanted.sha256,
                                 &packed::FileRecord::sha256) > 0;
    });
    return holds;
  }
  const Location file = wanted.name.empty() ? candidate : candidate / wanted.name;
  if (!is_file(file) || file_at(file)->size() != wanted.size) return false;
  Executor executor(run);
  return sha256_of(*file_at(file), executor) == wanted.sha256;
}

/// The base may have been packed since, `a.pt` as `a.pt.ckz` or `a.ckz`. Those come first, because training
/// may have saved over the plain name.
std::optional<Location> find_beside(const Location& packed_file, const packed::Index& index,
                                    const RunOptions& run) {
  if (index.base_name.empty()) return std::nullopt;
  const Location folder = parent_of(packed_file);
  const std::string stem = std::filesystem::path(index.base_name).stem();
  for (const Location& packed : {folder / (index.base_name + ".ckz"), folder / (stem + ".ckz")}) {
    if (is_packed(packed) && !is_same_file(packed, packed_file) &&
        is_the_base(packed, index.base_files.front(), run))
      return packed;
  }
  const Location plain = folder / index.base_name;
  return (is_file(plain) || is_folder(plain)) && !is_same_file(plain, packed_file) ? std::optional(plain)
                                                                                   : std::nullopt;
}

/// Takes what it finds out of `given`. Digests decide only where there is a choice, since they take a whole
/// pass.
std::optional<Location> find_base(const Location& packed_file, const packed::Index& index,
                                  std::vector<Location>& given, const RunOptions& run) {
  std::optional<Location> beside = find_beside(packed_file, index, run);
  if (given.empty()) return beside;
  auto chosen = given.begin();
  if (given.size() > 1 || (beside && !is_same_file(*beside, *chosen))) {
    chosen = std::ranges::find_if(
        given, [&](const Location& one) { return is_the_base(one, index.base_files.front(), run); });
  }
  if (chosen == given.end()) return beside;
  Location base = *chosen;
  given.erase(chosen);
  return base;
}

packed::Index index_of_whole_blocks(const SourcePtr& file, Reading reading) {
  // An error message is not worth downloading a whole file for.
  const std::uint64_t most_bytes = reading == Reading::probe && file->has_latency() ? 64 * kMiB : UINT64_MAX;
  std::optional<packed::Index> index = packed::rebuild_index(file, most_bytes);
  if (!index)
    fail(ErrorKind::corrupt, file->name(),
         "nothing can be rescued: the index at the end of the packed file is missing or damaged, and "
         "version 1 of the format records the blocks' sizes and checksums only there; copy the file again");
  return std::move(*index);
}

}  // namespace

Input input_of(const Location& location, const FileSet& set) {
  Input input{location};
  for (const SourcePtr& file : set.files | std::views::values)
    input.files.push_back(in_store_of(location, file->name()));
  return input;
}

BaseFiles::BaseFiles(const Location& location, std::span<const Location> given, const RunOptions& run,
                     int generation)
    : set_(file_set_at(location)), inputs_({input_of(location, set_)}), run_(run) {
  for (const SourcePtr& file : set_.files | std::views::values)
    files_.push_back({file->name(), file->size()});
  if (is_packed(location)) {
    if (generation > kLongestChain)
      fail(ErrorKind::unsupported, location.name(),
           "it is part of a chain of more than {} bases, or of a cycle", kLongestChain);
    const PackedInput input =
        open_packed(set_.files.at(""), location, given, run, Reading::strict, generation);
    set_ = input.archive->files();
    inputs_ = input.inputs;
    files_ = input.files;
    for (const packed::FileRecord& record : input.archive->index().files)
      recorded_.emplace(record.name, record.sha256);
  }
  inputs_.front().role = Input::Role::base;
}

Sha256::Digest BaseFiles::sha256(const std::string& file) const {
  if (recorded_.contains(file)) return recorded_.at(file);
  Executor executor(run_);
  return sha256_of(*set_.files.at(file), executor);
}

PackedInput open_packed(const SourcePtr& file, const Location& location, std::span<const Location> given,
                        const RunOptions& run, Reading reading, int generation) {
  PackedInput input;
  packed::Index index;
  if (reading == Reading::strict) {
    index = packed::read_index(file);
  } else if (!damage_in([&] { index = packed::read_index(file); }).empty()) {
    index = index_of_whole_blocks(file, reading);
    input.is_index_rebuilt = true;
  }
  input.inputs.push_back({location, {location}});
  input.files.push_back({file->name(), file->size()});
  if (!index.base_files.empty()) {
    std::vector<Location> unused(given.begin(), given.end());
    std::optional<BaseFiles> found;
    if (const std::optional<Location> base = find_base(location, index, unused, run)) {
      found.emplace(*base, unused, run, generation + 1);
      std::ranges::copy(found->inputs(), std::back_inserter(input.inputs));
      std::ranges::copy(found->files(), std::back_inserter(input.files));
    }
    input.base = std::make_shared<FoundBase>(file->name(), index, std::move(found));
  }
  input.archive = std::make_shared<packed::Archive>(file, std::move(index), input.base);
  return input;
}

void require_bases_used(std::span<const Location> given, std::span<const Input> inputs) {
  for (const Location& base : given) {
    if (std::ranges::none_of(inputs, [&](const Input& input) {
          return input.role == Input::Role::base && is_same_file(input.location, base);
        }))
      fail(ErrorKind::bad_request, base.name(), "it was given as a base, but no input was packed against it");
  }
}

}  // namespace ckpt
