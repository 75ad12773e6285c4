// The hidden folders in which outputs are built. Each is locked while its process lives, so that a later run
// can tell what SIGKILL left behind from the work of another writer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "stores/descriptor.hpp"

namespace ckpt {

/// Whether an entry of a folder is one of our hidden folders or locks.
[[nodiscard]] bool is_work_in_progress(std::string_view name);

/// A folder that is removed at the end, with all in it, if it is still there under its name.
class TemporaryFolder {
 public:
  /// Creates one of its own in `parent`, after clearing the abandoned ones there. Errors name `output`.
  TemporaryFolder(const std::filesystem::path& parent, const std::string& output);

  /// The one folder that all processes which write `key` together agree on. It takes over what an earlier
  /// leader left, and throws if that one is still running. Only the leader removes it.
  TemporaryFolder(const std::filesystem::path& parent, const std::string& output, std::string_view key,
                  bool is_leader);

  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  void keep(bool keeps) { is_kept_ = keeps; }

 private:
  std::filesystem::path root_;
  std::filesystem::path path_;
  std::optional<Descriptor> lock_;
  bool is_kept_ = false;
};

}  // namespace ckpt
