// Joins a packed file to its base, which may be packed against another in turn.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/file.hpp"
#include "formats/packed/archive.hpp"
#include "tree/provenance.hpp"

namespace ckpt {

/// The most packed files that one may depend on, each through the next.
constexpr int kLongestChain = 100;

struct PackedInput {
  std::shared_ptr<const packed::Archive> archive;
  std::shared_ptr<const packed::Base> base;
  /// The packed file, and then each of its bases.
  std::vector<Input> inputs;
  std::vector<FileEntry> files;
  /// Whether the index was lost, so that the archive has only the whole blocks at the file's start.
  bool is_index_rebuilt = false;
};

/// The files that a base stands for: those at its location, or those packed into it.
class BaseFiles {
 public:
  /// `given` are where to look for its own bases. `generation` counts the packed files that lead here.
  BaseFiles(const Location& location, std::span<const Location> given, const RunOptions& run,
            int generation = 1);

  [[nodiscard]] const FileSet& set() const { return set_; }
  /// All that is read for it.
  [[nodiscard]] const std::vector<Input>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<FileEntry>& files() const { return files_; }
  /// A packed base has it on record. Any other is read whole.
  [[nodiscard]] Sha256::Digest sha256(const std::string& file) const;

 private:
  FileSet set_;
  std::vector<Input> inputs_;
  std::vector<FileEntry> files_;
  std::map<std::string, Sha256::Digest> recorded_;
  RunOptions run_;
};

/// Each base in the chain is one of those `given`, or else lies beside the file that needs it. A base that is
/// missing or wrong is no error until a block needs it.
[[nodiscard]] PackedInput open_packed(const SourcePtr& file, const Location& location,
                                      std::span<const Location> given, const RunOptions& run,
                                      Reading reading = Reading::strict, int generation = 0);

[[nodiscard]] Input input_of(const Location& location, const FileSet& set);

/// Throws if one of the `given` bases is not among the inputs.
void require_bases_used(std::span<const Location> given, std::span<const Input> inputs);

}  // namespace ckpt
