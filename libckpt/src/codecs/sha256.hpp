#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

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

/// In lower case.
[[nodiscard]] std::string hex(const Sha256::Digest& digest);

}  // namespace ckpt
