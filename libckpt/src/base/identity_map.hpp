#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace ckpt {

/// Maps addresses, which must not be null, to numbers. Unlike std::unordered_map it allocates nothing for
/// each key, which is most of what a pass over 100,000 tensors would cost.
class IdentityMap {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Null if the key is absent.
  [[nodiscard]] const std::size_t* find(const void* key) const {
    const Slot& slot = slots_[position_of(key)];
    return slot.key != nullptr ? &slot.number : nullptr;
  }

  /// Returns false, and keeps the old number, if the key is there already.
  bool insert(const void* key, std::size_t number = 0) {
    if (4 * size_ >= 3 * slots_.size()) grow();
    Slot& slot = slots_[position_of(key)];
    if (slot.key != nullptr) return false;
    slot = {key, number};
    ++size_;
    return true;
  }

 private:
  struct Slot {
    const void* key = nullptr;
    std::size_t number = 0;
  };

  /// The key's slot, or the free one where it belongs.
  [[nodiscard]] std::size_t position_of(const void* key) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t at = (std::bit_cast<std::uintptr_t>(key) * 0x9E3779B97F4A7C15U) >>
                     static_cast<unsigned>(std::countl_zero(mask));
    while (slots_[at].key != nullptr && slots_[at].key != key) at = (at + 1) & mask;
    return at;
  }

  void grow() {
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.key != nullptr) slots_[position_of(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(32);
  std::size_t size_ = 0;
};

}  // namespace ckpt
