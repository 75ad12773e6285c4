#include "formats/torch/unzipped.hpp"

#include "base/fail.hpp"
#include "formats/torch/archive.hpp"
#include "tensor/lost.hpp"

namespace ckpt {

bool is_unzipped_torch(const Folder& folder) {
  return folder.has_file("data.pkl") &&
         (folder.has_file("version") || folder.has_file("byteorder") || folder.has_folder(".data"));
}

void read_unzipped_torch(const Folder& folder, const OpenOptions& /*options*/, Checkpoint& out) {
  if (folder.has_file("constants.pkl"))
    unsupported(
        "the folder is an unzipped TorchScript archive; open the original file, or zip the folder again");
  const bool big_endian =
      folder.has_file("byteorder") && means_big_endian(head_of(*folder.directory->file("byteorder")));
  const std::optional<Folder> data =
      folder.has_folder("data") ? std::optional(folder.folder("data")) : std::nullopt;

  const auto open_storage = [&](const std::string& key, std::uint64_t size) {
    const SourcePtr bytes = data && data->has_file(key) ? data->directory->file(key) : nullptr;
    if (bytes && bytes->size() >= size) return std::make_shared<const Storage>(bytes);
    const std::string damage =
        fmt::format("the unzipped checkpoint's file data/{} is {}", key, bytes ? "truncated" : "missing");
    if (!folder.is_salvaging()) corrupt("{}; unzip the original file again", damage);
    return std::make_shared<const Storage>(lost_bytes(bytes, size, damage));
  };
  out.root = load_archived_pickle(folder.directory->file("data.pkl"), big_endian, out, open_storage);
  folder.classes->add(out.tree);
  out.origin.format = Format::torch_zip;
  out.origin.layout = "torch.save (unzipped)";
}

std::vector<std::string> unzipped_torch_members(const Folder& folder) {
  std::vector<std::string> names;
  for (const char* name : {"version", "byteorder", ".format_version", ".storage_alignment"}) {
    if (folder.has_file(name)) names.emplace_back(name);
  }
  return names;
}

}  // namespace ckpt
