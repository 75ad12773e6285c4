#include "workflows/companions.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "architectures/name_rules.hpp"
#include "base/fail.hpp"

namespace ckpt {
namespace {

constexpr auto kCompanionNames = std::to_array<std::pair<std::string_view, CompanionKind>>({
    {"config.json", CompanionKind::config},
    {"generation_config.json", CompanionKind::generation},
    {"tokenizer.json", CompanionKind::tokenizer},
    {"tokenizer_config.json", CompanionKind::tokenizer},
    {"tokenizer.model*", CompanionKind::tokenizer},
    {"special_tokens_map.json", CompanionKind::tokenizer},
    {"added_tokens.json", CompanionKind::tokenizer},
    {"vocab.json", CompanionKind::tokenizer},
    {"vocab.txt", CompanionKind::tokenizer},
    {"merges.txt", CompanionKind::tokenizer},
    {"bpe.codes", CompanionKind::tokenizer},
    {"normalizer.json", CompanionKind::tokenizer},
    {"tekken.json", CompanionKind::tokenizer},
    {"spiece.model", CompanionKind::tokenizer},
    {"sentencepiece*.model", CompanionKind::tokenizer},
    {"spm.model", CompanionKind::tokenizer},
    {"*.spm", CompanionKind::tokenizer},
    {"*.tiktoken", CompanionKind::tokenizer},
    {"tiktoken.model", CompanionKind::tokenizer},
    {"chat_template.jinja", CompanionKind::chat_template},
    {"chat_template.json", CompanionKind::chat_template},
    {"additional_chat_templates/*.jinja", CompanionKind::chat_template},
    {"*processor_config.json", CompanionKind::processor},
    // sentence-transformers
    {"modules.json", CompanionKind::sentence_modules},
    {"sentence_bert_config.json", CompanionKind::sentence_modules},
    {"config_sentence_transformers.json", CompanionKind::sentence_modules},
    {"#_Pooling/config.json", CompanionKind::sentence_modules},
    {"#_Dense/*", CompanionKind::sentence_modules},
});

constexpr const char* kTemplateFolder = "additional_chat_templates";

}  // namespace

std::string small_text_of(const ByteSource& file) {
  constexpr std::uint64_t kLargestSetting = 100'000'000;
  if (file.size() > kLargestSetting)
    fail(ErrorKind::unsupported, file.name(), "the file has {} bytes, but a config may have at most {}",
         file.size(), kLargestSetting);
  return file.read_all();
}

std::optional<CompanionKind> companion_kind(std::string_view name) {
  for (const auto& [pattern, kind] : kCompanionNames) {
    if (match_pattern(pattern, name)) return kind;
  }
  return std::nullopt;
}

std::string small_text_in(const Folder& folder, const std::string& name) {
  return folder.has_file(name) ? small_text_of(*folder.directory->file(name)) : "";
}

bool Companions::has(CompanionKind kind) const {
  return std::ranges::count(files_ | std::views::keys, kind, companion_kind) > 0;
}

std::string Companions::text_of(const std::string& name) const {
  return files_.contains(name) ? small_text_of(*files_.at(name)) : "";
}

void Companions::add_from(const Folder& folder, std::optional<CompanionKind> except) {
  std::set<std::optional<CompanionKind>> taken = {std::nullopt, except};
  std::ranges::transform(files_ | std::views::keys, std::inserter(taken, taken.end()), companion_kind);
  // A template in a file of its own would override the one inside the tokenizer's config.
  if (text_of("tokenizer_config.json").find("\"chat_template\"") != std::string::npos)
    taken.insert(CompanionKind::chat_template);

  Names names = folder.listing.files;
  for (const std::string& inner : folder.listing.folders) {
    if (inner != kTemplateFolder && !match_pattern("#_*", inner)) continue;
    const Folder contents = folder.folder(inner);
    for (const std::string& name : contents.listing.files) names.push_back(fmt::format("{}/{}", inner, name));
  }
  for (const std::string& name : names) {
    if (!taken.contains(companion_kind(name))) files_.emplace(name, folder.directory->file(name));
  }
  for (const std::string& name : folder.absent) {
    if (!taken.contains(companion_kind(name)))
      fail(ErrorKind::corrupt, folder.name(), "{} is only a broken link or an unfinished download", name);
  }
  add_code_from(folder);
}

/// A model with code of its own needs the modules that an `auto_map` names, and those that they import.
void Companions::add_code_from(const Folder& folder) {
  std::string mentions;
  for (const std::string& name : files_ | std::views::keys) {
    if (!name.ends_with("config.json") && !name.ends_with(".py")) continue;
    if (const std::string text = text_of(name);
        name.ends_with(".py") || text.find("\"auto_map\"") != std::string::npos)
      mentions += text;
  }
  const std::size_t before = files_.size();
  for (const std::string& name : folder.listing.files) {
    const std::optional<Names> module = match_pattern("*.py", name);
    const auto is_mentioned = [&](std::string_view lead, std::string_view tail) {
      return mentions.find(fmt::format("{}{}{}", lead, module->front(), tail)) != std::string::npos;
    };
    if (module && (is_mentioned("\"", ".") || is_mentioned("from .", " import")))
      files_.emplace(name, folder.directory->file(name));
  }
  if (files_.size() > before) add_code_from(folder);
}

}  // namespace ckpt
