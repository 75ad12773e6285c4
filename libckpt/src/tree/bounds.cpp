#include "tree/bounds.hpp"

#include <unordered_map>
#include <unordered_set>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "io/limits.hpp"
#include "tensor/oversized.hpp"
#include "tensor/source.hpp"
#include "tree/texts.hpp"

namespace ckpt {
namespace {

constexpr std::uint64_t kElementAllowance = 4096 * kMiB;
constexpr std::uint64_t kTextAllowance = 64 * kMiB;

/// Traverses like walk(), but tracks only the length of each path, because the paths could be huge.
class Measure {
 public:
  explicit Measure(std::uint64_t input_size) : input_size_(input_size) {}

  /// Returns whether the tensors together exceed the allowance.
  bool run(Value root) {
    visit(root, 0);
    while (!levels_.empty()) {
      Level& level = levels_.back();
      if (level.next == level.children.size()) {
        levels_.pop_back();
        continue;
      }
      const Child& child = level.children[level.next++];
      visit(child.value, level.path_size + 1 + child.label.size());
    }
    return elements_ > kElementAllowance;
  }

 private:
  struct Level {
    std::vector<Child> children;
    std::uint64_t path_size;
    std::size_t next = 0;
  };

  void visit(Value value, std::uint64_t path_size) {
    const Kind kind = value.kind();
    require_within(&Limits::depth, levels_.size(), "the checkpoint's nesting");
    text_ += path_size + (kind >= Kind::big_integer && kind <= Kind::bytearray ? text_size(value) : 0);
    require_growth_within(&Limits::expansion, input_size_, text_, kTextAllowance,
                          "the amount of text that the checkpoint's shared references expand to");
    if (kind == Kind::tensor || kind == Kind::storage) {
      const TensorObject& object = value.tensor_object();
      if (elements_ <= kElementAllowance) elements_ += object.tensor.byte_size();
      if (object.attributes.is_none() && object.quantizer.is_none() && object.python_class.is_none()) return;
    }
    if (kind >= Kind::tuple && entered_.insert(value.identity()).second)
      levels_.push_back({children(value), path_size});
  }

  std::uint64_t input_size_;

  std::uint64_t text_ = 0;
  std::uint64_t elements_ = 0;
  std::vector<Level> levels_;
  std::unordered_set<const void*> entered_;
};

/// The bytes that reading some views would take beyond reading each of their storages once.
class Repeats {
 public:
  explicit Repeats(std::uint64_t input_size) : input_size_(input_size) {}

  /// Counts the view, or returns the refusal if that would exceed the limit.
  std::optional<Error> add(const Tensor& view) {
    const Storage* storage = view_of(view)->storage.get();
    std::uint64_t& unread = unread_.try_emplace(storage, storage->size()).first->second;
    const std::uint64_t fresh = std::min(unread, view.byte_size());
    const std::uint64_t total = std::max(total_, total_ + (view.byte_size() - fresh));
    try {
      require_growth_within(
          &Limits::expansion, input_size_, total, kElementAllowance,
          "the amount of data that the checkpoint's shared or zero-stride tensors expand to");
    } catch (const Error& refusal) {
      return refusal;
    }
    unread -= fresh;
    total_ = total;
    return std::nullopt;
  }

 private:
  std::uint64_t input_size_;
  std::uint64_t total_ = 0;
  std::unordered_map<const Storage*, std::uint64_t> unread_;
};

void mark_oversized_views(Value root, std::uint64_t input_size) {
  Repeats whole(input_size);
  Repeats distinct(input_size);
  std::unordered_map<const void*, Tensor> originals;
  walk(root, [&](const Visit& at) {
    if ((!at.value.is(Kind::tensor) && !at.value.is(Kind::storage)) || view_of(at.value.tensor()) == nullptr)
      return true;
    const Tensor view = originals.try_emplace(at.value.identity(), at.value.tensor()).first->second;
    if (const std::optional<Error> refusal = whole.add(view)) {
      const Tensor once = without_repeats(view);
      at.value.tensor_object().tensor =
          oversized(view, *refusal, distinct.add(once) ? std::nullopt : std::optional(once));
    }
    return true;
  });
}

}  // namespace

void apply_limits(Value root, std::uint64_t input_size) {
  if (Measure(input_size).run(root)) mark_oversized_views(root, input_size);
}

}  // namespace ckpt
