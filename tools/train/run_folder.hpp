// The folder into which a run saves, and the checks that keep two runs from sharing it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "stores/descriptor.hpp"

namespace trainer {

class RunFolder {
 public:
  RunFolder(std::filesystem::path path, std::optional<std::string> resumed, bool is_forced)
      : path_(std::move(path)), resumed_(std::move(resumed)), is_forced_(is_forced) {}

  /// Throws if the folder holds another run's checkpoints. Returns whether this run may replace the ones
  /// in it.
  [[nodiscard]] bool require_usable() const;

  /// Locks the folder until this process ends, and then repeats require_usable().
  void claim();

 private:
  [[nodiscard]] bool is_resumed(const std::filesystem::path& checkpoint) const;

  std::filesystem::path path_;
  std::optional<std::string> resumed_;
  bool is_forced_;
  std::optional<ckpt::Descriptor> lock_;
};

}  // namespace trainer
