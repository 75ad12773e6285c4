#include "codecs/sha256.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/fail.hpp"

namespace ckpt {
namespace {

void require_success(int status) {
  if (status != 1) unsupported("OpenSSL cannot compute SHA-256 here");
}

/// Fetched once: naming the algorithm for each digest takes a global lock.
const EVP_MD* algorithm() {
  static const EVP_MD* const fetched = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return fetched;
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_) throw std::bad_alloc();
  require_success(EVP_DigestInit_ex(context_.get(), algorithm(), nullptr));
}

Sha256& Sha256::add(std::span<const std::byte> bytes) {
  require_success(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  return *this;
}

Sha256::Digest Sha256::finish() {
  Digest digest{};
  require_success(
      EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr));
  return digest;
}

Sha256::Digest sha256_of(const ByteSource& source, Executor& executor) {
  Sha256 sha;
  executor.expect(source.size());
  executor.run_in_turns(divide_up<std::uint64_t>(source.size(), kBlockSize),
                        [&](std::size_t index, Workspace& workspace, const Executor::InTurn& in_turn) {
                          const auto block = workspace.first.take(
                              std::min<std::uint64_t>(kBlockSize, source.size() - (index * kBlockSize)));
                          source.read(index * kBlockSize, block);
                          in_turn([&] { sha.add(block); });
                          executor.advance(block.size());
                        });
  return sha.finish();
}

std::string hex(const Sha256::Digest& digest) {
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace ckpt
