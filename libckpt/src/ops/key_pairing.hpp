#pragma once

#include <string>
#include <unordered_map>

#include "ckpt/value.hpp"

#include "pytorch/names.hpp"

namespace ckpt {

/// Pairs the keys of a trained model with those of a new one, whatever their wrappers.
class KeyPairing {
 public:
  KeyPairing(Value trained, Value fresh);

  /// Null if the trained model has no such key.
  [[nodiscard]] const std::string* old_key(const std::string& new_key) const;
  /// Null if the new model has no such key.
  [[nodiscard]] const std::string* new_key(const std::string& old_key) const;
  /// The trained model's key for the entry, if it has one that fits. Weights that the new model ties need
  /// only one of their keys.
  [[nodiscard]] const std::string* source_of(const std::string& new_key) const;
  /// Whether the entry stays, under its new key.
  [[nodiscard]] bool keeps(const std::string& old_key) const;

 private:
  using KeyMap = std::unordered_map<std::string, std::string>;

  KeyMap old_keys_;
  KeyMap new_keys_;
  KeyMap sources_;
};

}  // namespace ckpt
