#pragma once

#include <optional>
#include <vector>

#include "ckpt/dtype.hpp"

#include "exec/executor.hpp"
#include "formats/packed/index.hpp"

namespace ckpt::packed {

/// The bytes of one tensor in a file.
struct Region {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  DType dtype = DType::uint8;
  std::string name;

  /// Where the base has as many bytes of the same tensor.
  struct InBase {
    SourcePtr file;
    std::uint32_t position = 0;  ///< In Index::base_files.
    std::uint64_t offset = 0;
  };
  std::optional<InBase> in_base;
};

/// Writes a packed file from front to back.
class Writer {
 public:
  /// `planned` lists the files that will be added, in that order, with their names and sizes.
  Writer(ByteSink& sink, const Index& planned, int level, Executor& executor);

  /// The regions may come in any order, and overlap.
  [[nodiscard]] FileRecord add(std::string name, const ByteSource& file, std::vector<Region> regions);
  /// Returns the size of the packed file.
  std::uint64_t finish(const Index& index);

 private:
  ByteSink& sink_;
  int level_;
  Executor& executor_;
  std::uint64_t size_ = 0;
};

}  // namespace ckpt::packed
