#pragma once

// Output that appears whole or not at all: it is built under a hidden name beside the target, then renamed.

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "ckpt/io.hpp"

#include "io/access.hpp"
#include "io/descriptor.hpp"
#include "io/file_version.hpp"
#include "io/temporary.hpp"

namespace ckpt {

[[nodiscard]] bool path_exists(const std::filesystem::path& path);

/// Under whatever names.
[[nodiscard]] bool same_file(const std::filesystem::path& one, const std::filesystem::path& other);
void create_folders(const std::filesystem::path& path);

/// Throws unless a file may be written at `target`.
void require_file_target(const std::filesystem::path& target, bool overwrite);

/// A file that is removed again unless it is committed.
class StagedFile final : public ByteSink {
 public:
  /// Replacing a file always syncs: otherwise a crash could leave neither the old one nor the new.
  StagedFile(const std::filesystem::path& target, bool overwrite, bool sync, const Access& access = {});
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  void reserve(std::uint64_t size) override;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override;

  /// Where the bytes are until the commit.
  [[nodiscard]] const std::filesystem::path& temporary_path() const { return temporary_.path(); }
  /// For a name that depends on the content. It must be in the same folder.
  void retarget(const std::filesystem::path& target);
  [[nodiscard]] const std::filesystem::path& target() const { return target_; }
  /// Names the version of the target that may be replaced. By default it is the one that was there at the
  /// start.
  void expect_version(std::string version) { replaced_version_ = std::move(version); }
  /// Throws, and leaves the target alone, if another file has taken its name or it has changed meanwhile.
  /// Returns the new file's version.
  std::string commit();

 private:
  void replace_target();

  std::filesystem::path target_;
  std::string replaced_version_;
  Temporary temporary_;
  bool overwrite_;
  bool sync_;
  Descriptor descriptor_;
};

/// A folder that is removed again, with all in it, unless it is committed.
class StagedFolder {
 public:
  explicit StagedFolder(const std::filesystem::path& target);
  /// Takes over a folder that was built elsewhere on the same file system.
  StagedFolder(std::filesystem::path target, std::filesystem::path built)
      : target_(std::move(target)), temporary_(std::move(built)) {}
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& temporary_path() const { return temporary_.path(); }

  /// The target must not exist.
  void commit(bool sync, const Access& access);
  /// Takes the place of the existing target, and keeps all in it but what is named in `superseded`.
  /// Throws instead of dropping a file that is not among `known`, in that version.
  void replace(const std::vector<std::filesystem::path>& superseded, const FileVersions& known);

 private:
  /// Links all that stays into the new folder, and returns what does not.
  std::set<std::filesystem::path> carry_over(const std::vector<std::filesystem::path>& superseded) const;

  std::filesystem::path target_;
  Temporary temporary_;
};

/// The content of a small file; empty if there is none.
[[nodiscard]] std::string text_or_nothing(const std::filesystem::path& path);

}  // namespace ckpt
