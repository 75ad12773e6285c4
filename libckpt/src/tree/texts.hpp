// Strings and bytes, whether they are in memory or still in their file. Nothing here loads a large one.
#pragma once

#include <string>

#include "ckpt/value.hpp"

#include "io/lazy.hpp"

namespace ckpt {

/// What stands behind a Value whose content is still in its file.
struct DeferredText {
  explicit DeferredText(SourcePtr content)
      : source(std::move(content)), text([this] { return source->read_all(); }) {}

  SourcePtr source;
  Lazy<std::string> text;
};

[[nodiscard]] std::uint64_t text_size(Value value);

/// The first `most` bytes, or all if there are fewer.
[[nodiscard]] std::string text_start(Value value, std::size_t most);

[[nodiscard]] SourcePtr text_as_source(Value value);

[[nodiscard]] bool have_same_text(Value one, Value other);

/// A new value of `kind` with the content of `value`.
[[nodiscard]] Value copy_text(Tree& tree, Kind kind, Value value);

}  // namespace ckpt
