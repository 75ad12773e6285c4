// Questions about locations that any store can answer.
#pragma once

#include <optional>
#include <string>

#include "io/store.hpp"  // IWYU pragma: export

namespace ckpt {

/// "s3" for "S3://bucket/key", and empty for a name that is not a URL.
[[nodiscard]] std::string scheme_of(std::string_view name);

/// Whether the same name means the same file in the stores of both.
[[nodiscard]] bool share_names(const Location& one, const Location& other);

/// Another name in the same store.
[[nodiscard]] Location in_store_of(const Location& location, std::string name);
[[nodiscard]] Location parent_of(const Location& location);
[[nodiscard]] Location absolute(const Location& location);
/// The part of a name after its last `/`.
[[nodiscard]] std::string base_name(const std::string& name);

[[nodiscard]] std::optional<StoreEntry> entry_at(const Location& location);
/// A broken link exists too, since its name is taken.
[[nodiscard]] bool exists(const Location& location);
[[nodiscard]] bool is_file(const Location& location);
[[nodiscard]] bool is_folder(const Location& location);
/// Empty if nothing has that name.
[[nodiscard]] std::string version_of(const Location& location);
[[nodiscard]] bool is_same_file(const Location& one, const Location& other);
/// Whether `location` is somewhere below `folder`, through whatever links.
[[nodiscard]] bool lies_inside(const Location& folder, const Location& location);

/// The content of a small file, or nothing if there is no such file.
[[nodiscard]] std::string text_or_nothing(const Location& location);

}  // namespace ckpt
