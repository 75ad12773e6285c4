#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/locations.hpp"
#include "stream/file_plan.hpp"

namespace ckpt {

/// The plan of one file of a folder.
class HeldPlan {
 public:
  using Plan = std::shared_ptr<const FilePlan>;

  HeldPlan(FilePlan plan)  // NOLINT(*-explicit-*)
      : size_(plan.size()),
        has_tensors_(!plan.tensors().empty()),
        get_([held = std::make_shared<const FilePlan>(std::move(plan))] { return held; }) {}
  /// For a file of tensors whose plan is made anew for each use, since those of all files would fill the
  /// memory.
  HeldPlan(std::uint64_t size, std::function<FilePlan()> make)
      : size_(size),
        has_tensors_(true),
        get_([make = std::move(make)] { return std::make_shared<const FilePlan>(make()); }) {}

  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool has_tensors() const { return has_tensors_; }
  [[nodiscard]] Plan get() const { return get_(); }

 private:
  std::uint64_t size_;
  bool has_tensors_;
  std::function<Plan()> get_;
};

struct PlannedFile {
  std::string name;  ///< Relative to the folder.
  HeldPlan plan;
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
