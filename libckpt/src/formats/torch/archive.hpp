#pragma once

#include <string>
#include <string_view>

#include "ckpt/checkpoint.hpp"
#include "ckpt/value.hpp"

#include "codecs/zip_reader.hpp"

namespace ckpt {

/// A zip archive of PyTorch's: records below one top folder, with a pickle that refers to the storages.
class TorchArchive {
 public:
  explicit TorchArchive(const SourcePtr& file);

  [[nodiscard]] bool has(std::string_view record) const;
  /// Whether torch.export.save wrote it. Such an archive has no pickle to load.
  [[nodiscard]] bool is_exported() const { return has("archive_format"); }
  [[nodiscard]] std::string read(std::string_view record) const;
  /// The size of the largest record in a folder of the archive, such as "constants/".
  [[nodiscard]] std::uint64_t largest_in(std::string_view folder) const;
  /// Verifies the CRC of every record that is not one of the pickle's storages.
  void verify_other_records() const;
  /// The saved object.
  [[nodiscard]] Value load(Checkpoint& out) const;

 private:
  const ZipReader::Entry& entry(std::string_view record) const;
  bool is_big_endian() const;

  std::string name_;
  ZipReader zip_;
  std::string top_folder_;
};

/// Gets the content of the record `byteorder`.
[[nodiscard]] bool means_big_endian(std::string_view byte_order);

/// Gets a storage's key, and its size in bytes according to the pickle.
using OpenStorage = std::function<std::shared_ptr<const Storage>(const std::string& key, std::uint64_t size)>;

[[nodiscard]] Value load_archived_pickle(const SourcePtr& pickle, bool big_endian, Checkpoint& out,
                                         const OpenStorage& open_storage);

}  // namespace ckpt
