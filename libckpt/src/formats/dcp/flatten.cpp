#include "formats/dcp/flatten.hpp"

#include <algorithm>
#include <unordered_set>

#include "ckpt/roles.hpp"
#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/limits.hpp"
#include "pytorch/roles.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt::dcp {
namespace {

constexpr std::size_t kDeepest = 100;

void require_shallow(std::size_t depth) {
  if (depth > kDeepest)
    unsupported(
        "the checkpoint contains itself or is nested more than {} levels deep, so it cannot be flattened for "
        "DCP",
        kDeepest);
}

class Flattener {
 public:
  explicit Flattener(std::uint64_t input_size) : input_size_(input_size) {}

  void descend(Value branch, const std::string& name) {
    if (branch.is(Kind::list)) {
      for (std::int64_t position = 0; const Value item : branch.items()) {
        add(name, std::to_string(position), position, item);
        ++position;
      }
      return;
    }
    if (!std::ranges::all_of(branch.dict(),
                             [](const Dict::Entry& entry) { return entry.key.is(Kind::string); }))
      with_other_keys.push_back(path_text(name));
    for (const auto& [key, value] : branch.dict()) add(name, key_text(key), key_text(key), value);
  }

  std::vector<Leaf> leaves;
  std::vector<std::string> with_other_keys;

 private:
  /// DCP descends every dict, and every list that holds a tensor or a dict. It would drop an empty dict.
  bool is_branch(Value value, std::size_t depth) {
    require_shallow(depth);
    // A shared branch is written out under each of its names.
    constexpr std::uint64_t kCostOfVisit = 256;
    require_growth_within(&Limits::expansion, input_size_, ++visits_ * kCostOfVisit, 16 * kMiB,
                          "the expansion of the checkpoint's shared references");
    if (value.mapping() != nullptr) return !value.dict().empty();
    return value.is(Kind::list) && std::ranges::any_of(value.items(), [&](Value item) {
             return is_tensor_like(item) || item.mapping() != nullptr || is_branch(item, depth + 1);
           });
  }

  void add(const std::string& parent, const std::string& label, PathStep step, Value value) {
    const std::string name = path_.empty() ? label : parent + '.' + label;
    path_.push_back(std::move(step));
    if (is_branch(value, path_.size())) {
      descend(value, name);
    } else if (names_.insert(name).second) {
      leaves.push_back({name, path_, value});
    } else {
      unsupported("DCP joins keys with dots, which gives two entries the name \"{}\"", name);
    }
    path_.pop_back();
  }

  std::uint64_t input_size_;
  std::uint64_t visits_ = 0;
  std::vector<PathStep> path_;
  std::unordered_set<std::string> names_;
};

}  // namespace

std::vector<Leaf> flatten(Checkpoint& checkpoint) {
  if (checkpoint.root.mapping() == nullptr)
    unsupported("DCP can store only a dict, but the checkpoint is a {}", kind_name(checkpoint.root.kind()));
  // A tree that was built in memory, or read from a compressed file, has no useful input size.
  const Origin& origin = checkpoint.origin;
  std::uint64_t input_size = origin.files.empty() || !origin.compression.empty() ? kMiB : 0;
  for (const FileEntry& file : origin.files) input_size += file.size;
  const LimitScope scope(checkpoint.provenance->limits);
  Flattener flattener(input_size);
  flattener.descend(checkpoint.root, {});
  if (!flattener.with_other_keys.empty())
    checkpoint.warn("DCP stores all keys as strings, which changes the keys of " +
                    list_some(flattener.with_other_keys));
  return std::move(flattener.leaves);
}

}  // namespace ckpt::dcp
