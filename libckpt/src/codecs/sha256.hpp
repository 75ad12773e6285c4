#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "exec/executor.hpp"

struct evp_md_ctx_st;

namespace ckpt {

class Sha256 {
 public:
  using Digest = std::array<std::byte, 32>;

  Sha256();

  Sha256& add(std::span<const std::byte> bytes);
  /// Ends the computation.
  [[nodiscard]] Digest finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// One thread hashes while others read ahead.
[[nodiscard]] Sha256::Digest sha256_of(const ByteSource& source, Executor& executor);

/// In lower case.
[[nodiscard]] std::string hex(const Sha256::Digest& digest);

}  // namespace ckpt
