#include "ops/key_pairing.hpp"

#include "tensor/source.hpp"

namespace ckpt {
namespace {

using KeysByName = std::unordered_map<std::string, std::string>;

const std::string* key_for(const KeysByName& keys, const std::string& name) {
  const auto found = keys.find(name);
  return found == keys.end() || found->second.empty() ? nullptr : &found->second;
}

/// A name that several keys have gets none.
KeysByName by_bare_name(const Names& keys, bool inner_modules) {
  Unwrapping bare = Unwrapping::of(keys);
  bare.inner_modules = inner_modules;
  KeysByName by_name;
  for (const std::string& key : keys) {
    if (const auto [entry, is_new] = by_name.emplace(bare(key), key); !is_new) entry->second.clear();
  }
  return by_name;
}

bool can_stand_for(Value trained, Value fresh) {
  if (!trained.is(Kind::tensor) || !fresh.is(Kind::tensor)) return trained.kind() == fresh.kind();
  return trained.tensor().shape() == fresh.tensor().shape();
}

}  // namespace

KeyPairing::KeyPairing(Value trained, Value fresh) {
  for (const bool inner_modules : {false, true}) {
    const KeysByName ours = by_bare_name(keys_of(trained), inner_modules);
    for (const auto& [name, key] : by_bare_name(keys_of(fresh), inner_modules)) {
      const std::string* own = key_for(ours, name);
      if (own == nullptr || key.empty() || old_keys_.contains(key) || new_keys_.contains(*own)) continue;
      old_keys_.emplace(key, *own);
      new_keys_.emplace(*own, key);
      if (can_stand_for(trained.at(*own), fresh.at(key))) sources_.emplace(key, *own);
    }
  }

  // Loading a fresh value under a tied weight's second key would overwrite the trained one.
  std::vector<NamedTensor> tensors;
  for (const auto& [key, value] : fresh.dict()) {
    if (value.is(Kind::tensor)) tensors.push_back({key.text(), value.tensor()});
  }
  const std::vector<std::size_t> firsts = first_of_ties(tensors);
  std::unordered_map<std::size_t, std::string> of_tie;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (const std::string* source = source_of(tensors[index].name)) of_tie.emplace(firsts[index], *source);
  }
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (of_tie.contains(firsts[index])) sources_.emplace(tensors[index].name, of_tie.at(firsts[index]));
  }
}

const std::string* KeyPairing::old_key(const std::string& new_key) const {
  return key_for(old_keys_, new_key);
}

const std::string* KeyPairing::new_key(const std::string& old_key) const {
  return key_for(new_keys_, old_key);
}

const std::string* KeyPairing::source_of(const std::string& new_key) const {
  return key_for(sources_, new_key);
}

bool KeyPairing::keeps(const std::string& old_key) const {
  const std::string* key = new_key(old_key);
  const std::string* source = key != nullptr ? source_of(*key) : nullptr;
  return source != nullptr && *source == old_key;
}

}  // namespace ckpt
