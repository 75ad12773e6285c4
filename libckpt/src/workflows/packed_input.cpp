#include "workflows/packed_input.hpp"

#include <algorithm>

#include "formats/file.hpp"
#include "io/fail.hpp"
#include "io/staging.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

class FoundBase final : public packed::Base {
 public:
  FoundBase(std::string packed_name, const packed::Index& index, std::optional<BaseFiles> found)
      : packed_name_(std::move(packed_name)),
        name_(index.base_name),
        records_(index.base_files),
        found_(std::move(found)) {}

  const ByteSource& file(std::size_t position) const override {
    const packed::FileRecord& record = records_[position];
    if (!found_) refuse(record, "that is not beside it; pass its path with --base");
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
    refuse(record, found_->set().name + " is another checkpoint; pass the right one with --base");
  }

  [[noreturn]] void refuse(const packed::FileRecord& record, std::string_view problem) const {
    fail(ErrorKind::bad_request, packed_name_, "it was packed against the base {} (SHA-256 {}), and {}",
         record.name.empty() ? name_ : name_ + '/' + record.name, hex(record.sha256), problem);
  }

  std::string packed_name_;
  std::string name_;
  std::vector<packed::FileRecord> records_;
  std::optional<BaseFiles> found_;
};

bool holds_the_base(const fs::path& path, const packed::Index& wanted) {
  const SourcePtr file = file_source(path);
  bool holds = false;
  if (!packed::starts_like_packed(head_of(*file))) return false;
  std::ignore = damage_in([&] {
    holds = std::ranges::count(packed::read_index(file).files, wanted.base_files.front().sha256,
                               &packed::FileRecord::sha256) > 0;
  });
  return holds;
}

/// Packed since, `a.pt` as `a.pt.ckz` or `a.ckz`; or else under its own name, which training may have saved
/// over.
std::optional<fs::path> find_beside(const fs::path& packed_file, const packed::Index& index) {
  if (index.base_name.empty()) return std::nullopt;
  const fs::path plain = packed_file.parent_path() / index.base_name;
  std::error_code ignored;
  for (const fs::path& path :
       {fs::path(plain.native() + ".ckz"), fs::path(plain).replace_extension(".ckz")}) {
    if (fs::is_regular_file(path, ignored) && !same_file(path, packed_file) && holds_the_base(path, index))
      return path;
  }
  return fs::exists(plain, ignored) && !same_file(plain, packed_file) ? std::optional(plain) : std::nullopt;
}

}  // namespace

std::vector<FileEntry> entries_of(const FileSet& set) {
  std::vector<FileEntry> entries;
  for (const auto& [path, file] : set.files) entries.push_back({file->name(), file->size()});
  return entries;
}

BaseFiles::BaseFiles(const fs::path& path, const RunOptions& run, int generation)
    : set_(file_set_on_disk(path)), inputs_(entries_of(set_)), run_(run) {
  if (set_.is_folder || !packed::starts_like_packed(head_of(*set_.files.at("")))) return;
  if (generation > kLongestChain)
    fail(ErrorKind::unsupported, path, "it is part of a chain of more than {} bases, or of a circle",
         kLongestChain);
  const PackedInput input = open_packed(set_.files.at(""), std::nullopt, run, generation);
  set_ = input.archive->files();
  inputs_ = input.inputs;
  for (const packed::FileRecord& record : input.archive->index().files)
    recorded_.emplace(record.name, record.sha256);
}

Sha256::Digest BaseFiles::sha256(const std::string& file) const {
  if (recorded_.contains(file)) return recorded_.at(file);
  Executor executor(run_);
  return sha256_of(*set_.files.at(file), executor);
}

PackedInput open_packed(const SourcePtr& file, const std::optional<fs::path>& base, const RunOptions& run,
                        int generation) {
  packed::Index index = packed::read_index(file);
  PackedInput input{.inputs = {{file->name(), file->size()}}};
  if (!index.base_files.empty()) {
    std::optional<BaseFiles> found;
    if (const std::optional<fs::path> path = base ? base : find_beside(file->name(), index)) {
      found.emplace(*path, run, generation + 1);
      input.inputs.insert(input.inputs.end(), found->inputs().begin(), found->inputs().end());
    }
    input.base = std::make_shared<FoundBase>(file->name(), index, std::move(found));
  }
  input.archive = std::make_shared<packed::Archive>(file, std::move(index), input.base);
  return input;
}

Packed describe(const packed::Index& index, std::uint64_t packed_size) {
  Packed result{.packed_size = packed_size};
  for (const packed::FileRecord& file : index.files) {
    result.files.push_back({file.name, file.size, packed_size > 0 ? hex(file.sha256) : ""});
    result.size += file.size;
    for (const packed::Block& block : file.blocks)
      result.size_from_base += block.kind == packed::Block::Kind::plain ? 0 : block.size;
  }
  return result;
}

}  // namespace ckpt
