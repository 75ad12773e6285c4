#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/locations.hpp"
#include "stream/file_plan.hpp"

namespace ckpt {

/// The plan of one file of a folder, as one or more parts that lie end to end.
class PlanParts {
 public:
  using Visit = std::function<void(const FilePlan&)>;

  PlanParts(FilePlan whole)  // NOLINT(*-explicit-*)
      : size_(whole.size()),
        has_tensors_(!whole.tensors().empty()),
        for_each_([whole = std::move(whole)](const Visit& visit) { visit(whole); }) {}
  /// For a file of so many tensors that `for_each` plans its parts anew each time, since they would fill the
  /// memory.
  PlanParts(std::uint64_t size, std::function<void(const Visit&)> for_each)
      : size_(size), has_tensors_(true), for_each_(std::move(for_each)) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool has_tensors() const { return has_tensors_; }
  void for_each(const Visit& visit) const { for_each_(visit); }

  /// See FilePlan::write_unverified.
  void write_unverified(ByteSink& sink, Executor& executor) const;

 private:
  std::uint64_t size_;
  bool has_tensors_;
  std::function<void(const Visit&)> for_each_;
};

struct PlannedFile {
  std::string name;  ///< Relative to the folder.
  PlanParts plan;
  /// The rank whose shard this is.
  std::int64_t rank = 0;
  /// A second name for the same bytes, if any.
  std::string alias;
};

/// A whole output folder, settled before a byte of it is written.
struct FolderPlan {
  /// If the last one holds no tensors, it is what makes the folder open, and is written once all else is
  /// verified.
  std::vector<PlannedFile> files;
  /// All that the files are cut from. Their CRCs are verified once, after the files are written.
  std::vector<NamedTensor> sources;

  void add_text(std::string name, std::string_view text) {
    FilePlan plan;
    plan.add_bytes(text);
    files.push_back({std::move(name), std::move(plan)});
  }

  /// The files as they will lie in `folder`.
  [[nodiscard]] std::vector<FileEntry> entries(const Location& folder) const {
    std::vector<FileEntry> listed;
    for (const PlannedFile& file : files) {
      listed.push_back({(folder / file.name).name(), file.plan.size()});
      if (!file.alias.empty()) listed.push_back({(folder / file.alias).name(), file.plan.size()});
    }
    return listed;
  }
};

}  // namespace ckpt
