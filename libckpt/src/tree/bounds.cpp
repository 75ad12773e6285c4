#include "tree/bounds.hpp"

#include <unordered_set>

#include "ckpt/walk.hpp"

#include "base/bytes.hpp"
#include "io/limits.hpp"
#include "tensor/source.hpp"

namespace ckpt {
namespace {

constexpr std::uint64_t kElementAllowance = 4096 * kMiB;
constexpr std::uint64_t kTextAllowance = 64 * kMiB;

bool repeats_elements(const Tensor& tensor) {
  return view_of(tensor) != nullptr && tensor.byte_size() > view_of(tensor)->storage->size();
}

/// Traverses like walk(), but tracks only the length of each path, because the paths could be huge.
class Measure {
 public:
  Measure(std::uint64_t input_size, bool counts_elements)
      : input_size_(input_size), counts_elements_(counts_elements) {}

  void run(Value root) {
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
    text_ += path_size + (kind >= Kind::big_integer && kind <= Kind::bytearray ? value.text().size() : 0);
    require_growth_within(&Limits::expansion, input_size_, text_, kTextAllowance,
                          "the amount of text that the checkpoint's shared references expand to");
    if (kind == Kind::tensor || kind == Kind::storage) {
      const TensorObject& object = value.tensor_object();
      if (object.tensor.has_data() && (counts_elements_ || repeats_elements(object.tensor)))
        elements_ = checked_add(elements_, object.tensor.byte_size());
      require_growth_within(
          &Limits::expansion, input_size_, elements_, kElementAllowance,
          "the amount of data that the checkpoint's shared or zero-stride tensors expand to");
      if (object.attributes.is_none() && object.quantizer.is_none() && object.python_class.is_none()) return;
    }
    if (kind >= Kind::tuple && entered_.insert(value.identity()).second)
      levels_.push_back({children(value), path_size});
  }

  std::uint64_t input_size_;
  bool counts_elements_;
  std::uint64_t text_ = 0;
  std::uint64_t elements_ = 0;
  std::vector<Level> levels_;
  std::unordered_set<const void*> entered_;
};

}  // namespace

void require_bounded(Value root, std::uint64_t input_size, bool counts_elements) {
  Measure(input_size, counts_elements).run(root);
}

}  // namespace ckpt
