#pragma once

#include <span>

#include "ckpt/value.hpp"

namespace ckpt {

/// Call this for each entry in a loop over a dict. The nodes of a large state dict lie far apart, so the loop
/// would otherwise wait for memory at every entry.
inline void prefetch_after(std::span<const Dict::Entry> entries, std::size_t index) {
  if (index + 16 >= entries.size()) return;
  __builtin_prefetch(entries[index + 16].key.identity());
  __builtin_prefetch(entries[index + 16].value.identity());
  const auto [key, value] = entries[index + 8];
  if (key.is(Kind::string)) __builtin_prefetch(key.text().data());
  if (value.is(Kind::tensor)) __builtin_prefetch(&value.tensor().source());
}

}  // namespace ckpt
