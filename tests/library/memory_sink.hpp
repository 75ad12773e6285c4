// Apart from the other fixtures, since the fuzz targets use it without Catch2.
#pragma once

#include <cstring>
#include <string>

#include "ckpt/io.hpp"

namespace ckpt::test {

class MemorySink : public ByteSink {
 public:
  void reserve(std::uint64_t size) override { content.resize(size); }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    std::memcpy(&content.at(offset), bytes.data(), bytes.size());
  }

  std::string content;
};

}  // namespace ckpt::test
