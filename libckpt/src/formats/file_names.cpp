#include "formats/file_names.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>

#include "ckpt/error.hpp"

#include "formats/file.hpp"

namespace ckpt {
namespace {

constexpr auto kCheckpointExtensions =
    std::to_array<std::string_view>({".pt", ".pth", ".pth.tar", ".ckpt", ".torch", ".safetensors"});
// Tokenized data sets and archives of source code have these too.
constexpr auto kSharedExtensions = std::to_array<std::string_view>({".bin", ".tar"});
constexpr auto kLeftoverSuffixes =
    std::to_array<std::string_view>({".part", ".partial", ".crdownload", ".download", ".aria2", ".incomplete",
                                     "_.gstmp", ".tmp", ".lock", ".bak", "~"});

bool ends_with_any(std::string_view name, std::span<const std::string_view> ends) {
  return std::ranges::any_of(ends, [name](std::string_view end) { return name.ends_with(end); });
}

/// The name that a download would have got when it finished, or that a backup was made from.
std::optional<std::string> finished_name(const std::string& name) {
  for (const std::string_view suffix : kLeftoverSuffixes) {
    if (name.ends_with(suffix)) return name.substr(0, name.size() - suffix.size());
  }
  // The AWS command line appends a dot and eight hexadecimal digits.
  const std::string stem = name.substr(0, name.rfind('.'));
  const bool is_from_aws =
      name.size() == stem.size() + 9 && has_checkpoint_extension(stem) &&
      std::ranges::any_of(name.substr(stem.size() + 1),
                          [](unsigned char digit) { return std::isalpha(digit) != 0; }) &&
      std::ranges::all_of(name.substr(stem.size() + 1),
                          [](unsigned char digit) { return std::isxdigit(digit) != 0; });
  return is_from_aws ? std::optional(stem) : std::nullopt;
}

/// Whether a file manager, a browser or wget chose the name because another of the files had the first
/// choice.
bool is_second_copy(const std::string& name, const std::vector<std::string>& files) {
  const auto has = [&files](const std::string& other) { return std::ranges::binary_search(files, other); };
  for (const std::string_view mark : {" (", " copy", " - Copy"}) {
    const std::size_t start = name.rfind(mark);
    if (start != std::string::npos &&
        has(name.substr(0, start) + name.substr(std::min(name.find('.', start), name.size()))))
      return true;
  }
  // Ranks are also written as model.pt.0 and model.pt.1, but wget starts at 1.
  const std::string stem = name.substr(0, name.rfind('.'));
  const bool is_numbered =
      name.size() == stem.size() + 2 && std::isdigit(static_cast<unsigned char>(name.back())) != 0;
  return is_numbered && stem.find_first_of("0123456789") != std::string::npos && has(stem) &&
         !has(stem + ".0");
}

}  // namespace

bool has_checkpoint_extension(std::string_view name) {
  return ends_with_any(name, kCheckpointExtensions) || ends_with_any(name, kSharedExtensions);
}

bool looks_like_checkpoint(const Directory& folder, const std::string& name) {
  if (ends_with_any(name, kCheckpointExtensions)) return true;
  try {
    return starts_like_checkpoint(head_of(*folder.file(name)));
  } catch (const Error&) {
    return has_checkpoint_extension(name);  // reading it as a shard reports the error
  }
}

std::vector<std::string> remove_bystanders(Directory::Listing& listing) {
  std::set<std::string> absent(listing.unreadable.begin(), listing.unreadable.end());
  std::vector<std::string> kept;
  for (const std::string& name : listing.files) {
    if (name.starts_with("._") || is_second_copy(name, listing.files)) continue;
    if (std::optional<std::string> finished = finished_name(name)) {
      absent.insert(std::move(*finished));
    } else {
      kept.push_back(name);
    }
  }
  for (const std::string& name : kept) absent.erase(name);
  listing.files = std::move(kept);
  std::erase(listing.folders, "__MACOSX");
  return {absent.begin(), absent.end()};
}

}  // namespace ckpt
