#include "formats/packed/regions.hpp"

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "formats/any_folder.hpp"
#include "formats/file.hpp"
#include "stream/tiles.hpp"
#include "tensor/source.hpp"
#include "tensor/strided.hpp"

namespace ckpt {
namespace {

class RegionFinder {
 public:
  explicit RegionFinder(const FileSet& set) {
    for (const auto& [path, file] : set.files) paths_.emplace(file.get(), path);
  }

  /// What does not open is packed as plain bytes, so only a failure to read is an error.
  bool try_add(const std::function<Checkpoint()>& open_it) {
    try {
      const Checkpoint checkpoint = open_it();
      const std::vector<NamedTensor> tensors = list_tensors(checkpoint.root);
      announce_places(tensors);
      for (const NamedTensor& named : tensors) add(named);
      return true;
    } catch (const Error& error) {
      if (is_external(error)) throw;
      return false;
    }
  }

  Regions regions;

 private:
  void add(const NamedTensor& named) {
    const Tensor& tensor = named.tensor;
    const std::uint64_t width = element_size(tensor.dtype());
    if (const View* view = view_of(tensor)) {
      add(named, *view->storage,
          {static_cast<std::uint64_t>(view->offset) * width,
           static_cast<std::uint64_t>(view_extent(tensor.shape(), view->strides)) * width});
      return;
    }
    std::vector<const Storage*> chunks;
    tensor.source().list_storages(chunks);
    for (const Storage* chunk : chunks) add(named, *chunk, {0, chunk->size() / width * width});
  }

  void add(const NamedTensor& named, const Storage& storage, Storage::Range range) {
    const Place place = storage.place();
    if (const auto path = paths_.find(place.file); path != paths_.end() && range.size > 0)
      regions[path->second].push_back(
          {place.offset + range.offset, range.size, named.tensor.dtype(), named.name});
  }

  std::map<const ByteSource*, std::string> paths_;
};

}  // namespace

Regions find_regions(const FileSet& set, const RunOptions& run) {
  RegionFinder finder(set);
  // Only its folder's metadata says what a DCP data file holds.
  std::set<std::string> dcp_folders;
  for (const auto& [path, file] : set.files) {
    if (path.ends_with(".distcp")) {
      dcp_folders.insert(std::filesystem::path(path).parent_path());
    } else if (finder.try_add([&] { return read_file(file); })) {
      finder.regions.try_emplace(path);
    }
  }
  const DirectoryPtr root = directory_of(set);
  for (const std::string& folder : dcp_folders)
    finder.try_add([&] { return read_folder(root->folder(folder), {.run = run}); });
  return std::move(finder.regions);
}

}  // namespace ckpt
