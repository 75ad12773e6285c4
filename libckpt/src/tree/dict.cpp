#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "ckpt/value.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kLargestUnindexed = 16;
// A tuple with more items, counted through all levels, is compared by identity. That bounds the work on
// hostile input.
constexpr std::size_t kLargestTupleKey = 1024;

bool fits(Value tuple, std::size_t& room) {
  if (tuple.items().size() > room) return false;
  room -= tuple.items().size();
  return std::ranges::all_of(tuple.items(),
                             [&](Value item) { return !item.is(Kind::tuple) || fits(item, room); });
}

bool is_small_tuple(Value key) {
  std::size_t room = kLargestTupleKey;
  return key.is(Kind::tuple) && fits(key, room);
}

bool is_text(Value value) {
  return value.is(Kind::string) || value.is(Kind::bytes) || value.is(Kind::big_integer);
}

/// The bits that distinguish two keys of the same kind, for kinds other than text and small tuples.
std::uint64_t bits_of(Value key) {
  switch (key.kind()) {
    case Kind::boolean: return key.as_bool() ? 1 : 0;
    case Kind::integer: return static_cast<std::uint64_t>(key.as_integer());
    case Kind::real: return std::bit_cast<std::uint64_t>(key.as_real());
    default: return std::bit_cast<std::uintptr_t>(key.identity());
  }
}

std::size_t hash_key(Value key) {
  if (is_text(key)) return std::hash<std::string_view>()(key.text());
  if (!is_small_tuple(key)) return bits_of(key);
  std::size_t hash = 0;
  for (const Value item : key.items()) hash = (hash * 1000003) + hash_key(item);
  return hash;
}

bool same_key(Value a, Value b) {
  if (a.kind() != b.kind()) return false;
  if (is_text(a)) return a.text() == b.text();
  if (!is_small_tuple(a)) return bits_of(a) == bits_of(b);
  return std::ranges::equal(a.items(), b.items(), [](Value x, Value y) { return same_key(x, y); });
}

}  // namespace

/// Open addressing: a node for each key would cost more than the entry itself.
struct Dict::Index {
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t number = 0;  // of the entry, counted from 1; 0 in a free slot
  };
  std::vector<Slot> slots = std::vector<Slot>(4 * kLargestUnindexed);
  std::size_t used = 0;

  /// Integers and addresses are their own hashes, and would crowd into few slots.
  static std::uint32_t mixed(std::size_t hash) {
    return static_cast<std::uint32_t>((hash * 0x9E3779B97F4A7C15U) >> 32U);
  }

  std::size_t wrapped(std::size_t position) const { return position & (slots.size() - 1); }

  void place(Slot slot) {
    std::size_t at = wrapped(slot.hash);
    while (slots[at].number != 0) at = wrapped(at + 1);
    slots[at] = slot;
  }

  void add_next(Value key) {
    if (2 * used == slots.size()) {
      for (const Slot slot : std::exchange(slots, std::vector<Slot>(2 * slots.size()))) {
        if (slot.number != 0) place(slot);
      }
    }
    place({mixed(hash_key(key)), static_cast<std::uint32_t>(++used)});
  }

  template <typename Hash, typename Matches>
  static const Entry* find(const Dict& dict, const Hash& hash, const Matches& matches) {
    if (!dict.index_) {
      const auto found = std::ranges::find_if(dict.entries_, matches, &Entry::key);
      return found != dict.entries_.end() ? &*found : nullptr;
    }
    const Index& index = *dict.index_;
    const std::uint32_t wanted = mixed(hash());
    for (std::size_t at = index.wrapped(wanted); index.slots[at].number != 0; at = index.wrapped(at + 1)) {
      const Entry& entry = dict.entries_[index.slots[at].number - 1];
      if (index.slots[at].hash == wanted && matches(entry.key)) return &entry;
    }
    return nullptr;
  }

  static const Entry* find(const Dict& dict, Value key) {
    return find(dict, [key] { return hash_key(key); }, [key](Value other) { return same_key(key, other); });
  }
};

Dict::Dict() = default;
Dict::Dict(Dict&&) noexcept = default;
Dict& Dict::operator=(Dict&&) noexcept = default;
Dict::~Dict() = default;

const Value* Dict::find(Value key) const {
  const Entry* entry = Index::find(*this, key);
  return entry != nullptr ? &entry->value : nullptr;
}

const Value* Dict::find(std::string_view key) const {
  const Entry* entry = Index::find(
      *this, [key] { return std::hash<std::string_view>()(key); },
      [key](Value other) { return other.is_string(key); });
  return entry != nullptr ? &entry->value : nullptr;
}

void Dict::set(Value key, Value value) {
  if (const Entry* entry = Index::find(*this, key)) {
    entries_[static_cast<std::size_t>(entry - entries_.data())].value = value;
    return;
  }
  entries_.push_back({key, value});
  if (entries_.size() <= kLargestUnindexed) return;
  if (!index_) index_ = std::make_unique<Index>();
  while (index_->used < entries_.size()) index_->add_next(entries_[index_->used].key);
}

void Dict::assign(const std::vector<Entry>& entries) {
  entries_.clear();
  index_.reset();
  for (const auto& [key, value] : entries) set(key, value);
}

}  // namespace ckpt
