// The files that a model's folder holds beside its weights.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "formats/folder.hpp"

namespace ckpt {

enum class CompanionKind : std::uint8_t {
  config,
  generation,
  tokenizer,
  chat_template,
  processor,
  sentence_modules
};

[[nodiscard]] std::optional<CompanionKind> companion_kind(std::string_view name);

class Companions {
 public:
  /// Takes the kinds of files that no earlier folder had. The files of two tokenizers are thus never mixed.
  void add_from(const Folder& folder, std::optional<CompanionKind> except = std::nullopt);

  /// By their names in a model's folder.
  [[nodiscard]] const std::map<std::string, SourcePtr>& files() const { return files_; }
  [[nodiscard]] bool has(CompanionKind kind) const;
  /// Empty if there is no such file.
  [[nodiscard]] std::string text_of(const std::string& name) const;

 private:
  void add_code_from(const Folder& folder);

  std::map<std::string, SourcePtr> files_;
};

/// Throws for a file that is too large to be a config.
[[nodiscard]] std::string small_text_of(const ByteSource& file);
/// The same, but empty if the folder has no such file.
[[nodiscard]] std::string small_text_in(const Folder& folder, const std::string& name);

}  // namespace ckpt
