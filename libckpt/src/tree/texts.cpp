#include "tree/texts.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace ckpt {

std::uint64_t text_size(Value value) {
  const SourcePtr source = value.text_source();
  return source ? source->size() : value.text().size();
}

std::string text_start(Value value, std::size_t most) {
  const SourcePtr source = value.text_source();
  return source ? source->read(0, std::min<std::uint64_t>(most, source->size()))
                : value.text().substr(0, most);
}

SourcePtr text_as_source(Value value) {
  const SourcePtr source = value.text_source();
  return source ? source : memory_source({}, value.text());
}

bool have_same_text(Value one, Value other) {
  if (!one.text_source() && !other.text_source()) return one.text() == other.text();
  const std::uint64_t size = text_size(one);
  if (size != text_size(other)) return false;
  const SourcePtr first = text_as_source(one);
  const SourcePtr second = text_as_source(other);
  for (std::uint64_t offset = 0; offset < size; offset += kBlockSize) {
    const std::uint64_t count = std::min<std::uint64_t>(kBlockSize, size - offset);
    if (first->read(offset, count) != second->read(offset, count)) return false;
  }
  return true;
}

Value copy_text(Tree& tree, Kind kind, Value value) {
  const SourcePtr source = value.text_source();
  return source ? tree.text(kind, source) : tree.text(kind, value.text());
}

}  // namespace ckpt
