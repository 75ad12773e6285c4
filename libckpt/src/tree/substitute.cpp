#include "tree/substitute.hpp"

#include <unordered_set>

namespace ckpt {

Value substitute(Value root, const Substitutes& substitutes) {
  std::vector<Value> pending;
  std::unordered_set<const void*> seen;
  const auto update = [&](Value& value) {
    if (const auto found = substitutes.find(value.identity()); found != substitutes.end())
      value = found->second;
    if (value.kind() >= Kind::tuple && seen.insert(value.identity()).second) pending.push_back(value);
  };
  const auto update_entries = [&](Dict& dict) {
    for (auto [key, value] : dict) {
      const void* before = value.identity();
      update(value);
      if (value.identity() != before) dict.set(key, value);
    }
    update(dict.attributes);
  };

  update(root);
  while (!pending.empty()) {
    const Value next = pending.back();
    pending.pop_back();
    if (next.is(Kind::dict)) {
      update_entries(next.dict());
    } else if (next.is(Kind::object)) {
      Object& object = next.object();
      update(object.arguments);
      for (Value& item : object.items) update(item);
      update_entries(object.entries);
      if (object.state) update(*object.state);
    } else if (next.kind() <= Kind::frozenset) {
      for (Value& item : next.items()) update(item);
    }
  }
  return root;
}

}  // namespace ckpt
