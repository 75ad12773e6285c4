#include "ops/compare_trees.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "pytorch/name_fitting.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"
#include "tree/texts.hpp"

namespace ckpt {
namespace {

using Change = Difference::Kind;

bool is_number(Value value) {
  return value.is(Kind::boolean) || value.is(Kind::integer) || value.is(Kind::real);
}

double number_of(Value value) {
  return value.is(Kind::boolean) ? static_cast<double>(value.as_bool()) : value.as_real();
}

/// Maps kinds that are compared as equals, such as tuple and list, to one kind.
Kind broad_kind(Value value) {
  if (is_number(value)) return Kind::real;
  if (value.mapping() != nullptr) return Kind::dict;
  switch (value.kind()) {
    case Kind::tuple: return Kind::list;
    case Kind::frozenset: return Kind::set;
    case Kind::bytearray: return Kind::bytes;
    case Kind::storage: return Kind::tensor;
    default: return value.kind();
  }
}

/// A pickled optimizer keys its state by tensor. Such keys can only be paired by position.
bool is_compared_by_identity(Value key) {
  return key.kind() >= Kind::list;
}

bool has_dotted_names(const Dict& dict) {
  return std::ranges::any_of(dict, [](const Dict::Entry& entry) {
    return entry.key.text().find('.') != std::string::npos &&
           (is_tensor_like(entry.value) || entry.value.mapping() != nullptr);
  });
}

bool may_differ_by_prefix(const Dict& first, const Dict& second) {
  const auto is_string = [](const Dict::Entry& entry) { return entry.key.is(Kind::string); };
  return std::ranges::all_of(first, is_string) && std::ranges::all_of(second, is_string) &&
         !std::ranges::all_of(first,
                              [&](const Dict::Entry& entry) { return second.find(entry.key) != nullptr; }) &&
         (has_dotted_names(first) || has_dotted_names(second));
}

/// For each entry of `first`, the position of the one with the same key in `second`.
std::vector<std::optional<std::size_t>> pair_equal_keys(const Dict& first, const Dict& second) {
  Dict positions;
  std::vector<std::size_t> nameless;
  for (std::size_t position = 0; const auto& [key, value] : second) {
    if (is_compared_by_identity(key)) nameless.push_back(position);
    positions.set(key, Value::integer(static_cast<std::int64_t>(position++)));
  }
  std::vector<std::optional<std::size_t>> partners;
  std::size_t next = 0;
  for (const auto& [key, value] : first) {
    std::optional<std::size_t>& partner = partners.emplace_back();
    if (is_compared_by_identity(key)) {
      if (next < nameless.size()) partner = nameless[next++];
    } else if (const Value* position = positions.find(key)) {
      partner = static_cast<std::size_t>(position->as_integer());
    }
  }
  return partners;
}

std::vector<Value> sorted_items(Value set) {
  constexpr std::size_t kEnough = 4096;
  std::multimap<std::string, Value> by_text;
  for (const Value item : set.items()) by_text.emplace(repr(item, kEnough), item);
  std::vector<Value> items;
  for (const auto& [text, item] : by_text) items.push_back(item);
  return items;
}

class Comparer {
 public:
  explicit Comparer(const DiffOptions& options) : options_(options) {}

  TreeComparison run(Value first, Value second) {
    std::vector<Pair> pending = {{"", first, second}};
    while (!pending.empty()) {
      const Pair pair = std::move(pending.back());
      pending.pop_back();
      compare(pair);
      pending.insert(pending.end(), std::make_move_iterator(below_.rbegin()),
                     std::make_move_iterator(below_.rend()));
      below_.clear();
    }
    // An optimizer's parameter names change along with the model's keys, which are already reported as a
    // prefix difference.
    for (const auto& [position, strings] : std::views::reverse(changed_strings_)) {
      if (renamed_.contains(strings)) result_.differences.erase(result_.differences.begin() + position);
    }
    return std::move(result_);
  }

 private:
  /// `first` or `second` is nullopt if only the other checkpoint has the entry.
  struct Pair {
    std::string path;
    std::optional<Value> first;
    std::optional<Value> second;
  };

  void compare(const Pair& pair) {
    if (options_.filter.excludes(pair.path)) return;
    if (!pair.first || !pair.second || broad_kind(*pair.first) != broad_kind(*pair.second)) {
      report_unlike(pair);
      return;
    }
    const Value first = *pair.first;
    const Value second = *pair.second;
    const Kind kind = broad_kind(first);
    if (kind < Kind::tuple || kind == Kind::global) {
      compare_scalars(pair.path, first, second);
    } else if (kind == Kind::tensor) {
      compare_tensors(pair.path, first, second);
    } else if (!entered_.emplace(first.identity(), second.identity()).second) {
      return;
    } else if (kind == Kind::list) {
      pair_items(pair.path, first.items(), second.items());
    } else if (kind == Kind::set) {
      pair_items(pair.path, sorted_items(first), sorted_items(second));
    } else {
      if (kind == Kind::dict) pair_entries(pair.path, first.dict(), second.dict());
      if (first.is(Kind::object) && second.is(Kind::object)) pair_objects(pair.path, first, second);
    }
  }

  void report_unlike(const Pair& pair) {
    if (!includes_any(pair.path, pair.first) && !includes_any(pair.path, pair.second)) return;
    const Change kind = !pair.second  ? Change::only_in_first
                        : !pair.first ? Change::only_in_second
                                      : Change::type;
    result_.differences.push_back(
        {kind, pair.path, pair.first ? repr(*pair.first) : "", pair.second ? repr(*pair.second) : ""});
  }

  /// Whether the filter keeps anything of a subtree.
  [[nodiscard]] bool includes_any(const std::string& path, const std::optional<Value>& value) const {
    if (!value) return false;
    bool any = false;
    walk(*value, [&](const Visit& at) {
      const std::string whole = at.path.empty() ? path : join_path(path, at.path);
      if (any || at.internal || options_.filter.excludes(whole)) return false;
      const bool is_leaf =
          is_tensor_like(at.value) || std::ranges::all_of(children(at.value), &Child::internal);
      any = is_leaf && options_.filter.includes(whole);
      return !is_leaf;
    });
    return any;
  }

  void compare_scalars(const std::string& path, Value first, Value second) {
    if (!options_.filter.includes(path)) return;
    ++result_.values_compared;
    if (are_equal(first, second)) return;
    if (first.is(Kind::string))
      changed_strings_.emplace(std::ssize(result_.differences), std::pair(first.text(), second.text()));
    result_.differences.push_back({Change::value, path, repr(first), repr(second)});
  }

  [[nodiscard]] bool are_equal(Value first, Value second) const {
    if (first.is(Kind::integer) && second.is(Kind::integer)) return first.as_integer() == second.as_integer();
    if (is_number(first)) return is_close(number_of(first), number_of(second), options_.rtol, options_.atol);
    if (first.is(Kind::global)) return first.global().qualified_name == second.global().qualified_name;
    return first.is_none() || have_same_text(first, second);
  }

  void compare_tensors(const std::string& path, Value first, Value second) {
    if (!options_.filter.includes(path)) return;
    ++result_.values_compared;
    const Tensor& one = first.tensor();
    const Tensor& other = second.tensor();
    if (one.dtype() != other.dtype() && !options_.ignore_dtype) {
      result_.differences.push_back({Change::dtype, path, std::string(dtype_name(one.dtype())),
                                     std::string(dtype_name(other.dtype()))});
    }
    if (one.shape() != other.shape()) {
      result_.differences.push_back(
          {Change::shape, path, shape_text(one.shape()), shape_text(other.shape())});
    } else if (one.has_data() != other.has_data()) {
      const auto text = [](const Tensor& tensor) {
        return tensor.has_data() ? "a tensor with data" : "a meta tensor";
      };
      result_.differences.push_back({Change::type, path, text(one), text(other)});
    } else if (one.has_data()) {
      result_.tensors.push_back({{path, one}, {path, other}});
    }
    if (!entered_.emplace(first.identity(), second.identity()).second) return;
    pair_unless_none(path, "<quantizer>", first.tensor_object().quantizer, second.tensor_object().quantizer);
    pair_unless_none(path, "<attributes>", first.tensor_object().attributes,
                     second.tensor_object().attributes);
  }

  void pair_unless_none(const std::string& path, std::string_view label, Value first, Value second) {
    if (!first.is_none() || !second.is_none()) below_.push_back({join_path(path, label), first, second});
  }

  void pair_items(const std::string& path, const std::vector<Value>& first,
                  const std::vector<Value>& second) {
    for (std::size_t index = 0; index < std::max(first.size(), second.size()); ++index) {
      Pair& pair = below_.emplace_back(Pair{join_path(path, std::to_string(index))});
      if (index < first.size()) pair.first = first[index];
      if (index < second.size()) pair.second = second[index];
    }
  }

  void pair_entries(const std::string& path, const Dict& first, const Dict& second) {
    const bool fitted = may_differ_by_prefix(first, second);
    const auto partners =
        fitted ? fit_names(first, second, Fitting::cautious) : pair_equal_keys(first, second);
    std::vector<bool> taken(second.size());
    Difference prefix{.kind = Change::prefix, .path = path};
    for (std::size_t position = 0; const auto& [key, value] : first) {
      const std::string label =
          is_compared_by_identity(key) ? fmt::format("<value {}>", position) : key_text(key);
      Pair pair{join_path(path, label), value};
      if (const std::optional<std::size_t> partner = partners[position++]) {
        const Dict::Entry& other = second.begin()[static_cast<std::ptrdiff_t>(*partner)];
        taken[*partner] = true;
        pair.second = other.value;
        if (is_compared_by_identity(key))
          below_.push_back({join_path(path, fmt::format("<key {}>", position - 1)), key, other.key});
        if (fitted && key.text() != other.key.text()) {
          renamed_.emplace(key.text(), other.key.text());
          if (!options_.ignore_prefix) {
            if (includes_any(pair.path, value) && prefix.keys++ == 0)
              std::tie(prefix.first, prefix.second) = std::pair(key.text(), other.key.text());
            continue;
          }
        }
      }
      below_.push_back(std::move(pair));
    }
    for (std::size_t position = 0; const auto& [key, value] : second) {
      if (!taken[position++]) below_.push_back({.path = join_path(path, key_text(key)), .second = value});
    }
    if (prefix.keys > 0) result_.differences.push_back(std::move(prefix));
  }

  void pair_objects(const std::string& path, Value first_value, Value second_value) {
    const Object& first = first_value.object();
    const Object& second = second_value.object();
    pair_unless_none(path, "<class>", first.callable, second.callable);
    pair_unless_none(path, "<arguments>", first.arguments, second.arguments);
    pair_unless_none(path, "<keywords>", first.keywords, second.keywords);
    pair_unless_none(path, "<state setter>", first.state_setter, second.state_setter);
    pair_items(path, first.items, second.items);
    const Value first_state = first.state.value_or(Value());
    const Value second_state = second.state.value_or(Value());
    if (first_value.mapping() == nullptr && first_state.is(Kind::dict) && second_state.is(Kind::dict)) {
      pair_entries(path, first_state.dict(), second_state.dict());
    } else {
      pair_unless_none(path, "<state>", first_state, second_state);
    }
  }

  const DiffOptions& options_;
  TreeComparison result_;
  std::vector<Pair> below_;  // the children of the current pair
  std::set<std::pair<const void*, const void*>> entered_;
  std::set<std::pair<std::string, std::string>> renamed_;
  std::map<std::ptrdiff_t, std::pair<std::string, std::string>>
      changed_strings_;  // by position in the result
};

}  // namespace

TreeComparison compare_trees(Value first, Value second, const DiffOptions& options) {
  return Comparer(options).run(first, second);
}

}  // namespace ckpt
