#include "formats/ranks/families.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <map>
#include <ranges>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "formats/file.hpp"
#include "formats/ranks/ranks.hpp"

namespace ckpt {
namespace {

constexpr std::string_view kDigits = "0123456789";

// A number after one of these counts saves, not ranks.
constexpr auto kTimeWords =
    std::to_array<std::string_view>({"epoch", "ep", "step", "steps", "iter", "iteration", "v"});

struct Number {
  std::size_t position = 0;
  std::size_t digits = 0;
  std::int64_t value = 0;
  std::string word;  ///< The letters before it, in lower case.
};

std::string word_before(std::string_view text) {
  if (text.ends_with('_') || text.ends_with('-') || text.ends_with('.') || text.ends_with('='))
    text.remove_suffix(1);
  std::string word;
  for (; !text.empty() && std::isalpha(static_cast<unsigned char>(text.back())) != 0; text.remove_suffix(1)) {
    word.insert(word.begin(), static_cast<char>(std::tolower(static_cast<unsigned char>(text.back()))));
  }
  return word;
}

std::vector<Number> numbers_in(std::string_view name) {
  std::vector<Number> numbers;
  for (std::size_t start = name.find_first_of(kDigits); start != std::string_view::npos;) {
    const std::size_t end = std::min(name.find_first_not_of(kDigits, start), name.size());
    if (const auto value = parse_number<std::int32_t>(name.substr(start, end - start))) {
      numbers.push_back({start, end - start, *value, word_before(name.substr(0, start))});
    }
    start = name.find_first_of(kDigits, end);
  }
  return numbers;
}

bool is_count_or_time(const Number& number) {
  return number.word == "size" || number.word == "of" || std::ranges::count(kTimeWords, number.word) > 0;
}

/// The last number after "rank", or else the last one that is neither a count nor a time.
const Number* rank_among(const std::vector<Number>& numbers) {
  const Number* rank = nullptr;
  for (const Number& number : numbers) {
    if (number.word == "rank" || (!is_count_or_time(number) && (rank == nullptr || rank->word != "rank")))
      rank = &number;
  }
  return rank;
}

/// Rules out numbered files that are not ranks, such as resnet18.pt and resnet50.pt, or logs.
bool is_plausible(const Family& family, const Folder& folder) {
  const auto& [lowest, name] = *family.files.begin();
  const std::string word = word_before(family.before_rank);
  const bool is_alone = family.files.size() == 1 &&
                        family.after_rank.find_first_of(kDigits) != std::string::npos && !family.named_count;
  if ((lowest > 1 || is_alone) && word != "rank" && word != "shard") return false;
  // A rank's file that is damaged at its start must not make the whole family pass for something else.
  const auto is_checkpoint = [&](const std::string& file) {
    return folder.has_file(file) && looks_like_checkpoint(*folder.directory, file);
  };
  return (has_checkpoint_extension(name) && (is_named_for_model(name) || is_named_for_optimizer(name))) ||
         std::ranges::any_of(family.files | std::views::values | std::views::take(2), is_checkpoint);
}

void require_no_hub_shards(const Family& family) {
  if (family.after_rank.starts_with("-of-") && family.digits == 5 && !family.files.contains(0))
    corrupt("the files {} are the shards of a Hub model, but their index.json is missing", family.pattern());
}

std::string name_of_rank(const Family& family, std::int64_t rank) {
  return fmt::format("{}{:0{}}{}", family.before_rank, rank, family.digits, family.after_rank);
}

}  // namespace

bool is_named_for_model(std::string_view name) {
  return name.starts_with("model") || name.starts_with("pytorch_model");
}

bool is_named_for_optimizer(std::string_view name) {
  return name.find("optim") != std::string_view::npos && !is_named_for_model(name);
}

std::int64_t Family::count() const {
  return named_count.value_or(files.rbegin()->first + 1);
}

std::vector<std::string> Family::require_all(std::int64_t ranks) const {
  require_no_hub_shards(*this);
  return require_all_ranks(files, ranks, std::bind_front(name_of_rank, *this));
}

SavedRanks Family::saved_ranks(const Folder& folder, std::int64_t ranks, const RunOptions& run) const {
  require_no_hub_shards(*this);
  return find_saved_ranks(folder, files, ranks, std::bind_front(name_of_rank, *this), run);
}

std::vector<Family> find_families(const Folder& folder) {
  std::map<std::pair<std::string, std::string>, Family> by_pattern;
  // An absent file counts, so that a last rank whose download did not finish is missed.
  std::vector<std::string> names = folder.listing.files;
  names.insert(names.end(), folder.absent.begin(), folder.absent.end());
  for (const std::string& name : names) {
    const std::vector<Number> numbers = numbers_in(name);
    const Number* rank = rank_among(numbers);
    if (rank == nullptr || name.starts_with('.')) continue;
    const std::string before = name.substr(0, rank->position);
    const std::string after = name.substr(rank->position + rank->digits);
    Family& family =
        by_pattern.try_emplace({before, after}, Family{before, after, rank->digits}).first->second;
    family.digits = std::min(family.digits, rank->digits);
    if (const auto [other, is_new] = family.files.emplace(rank->value, name);
        !is_new && has_checkpoint_extension(name)) {
      corrupt("the files {} and {} are both named for rank {}; keep only one of them in the folder",
              other->second, name, rank->value);
    }
    for (const Number& number : numbers) {
      const std::string_view start = std::string_view(name).substr(0, number.position);
      if (number.word == "of" || start.ends_with("world_size_")) family.named_count = number.value;
    }
  }
  std::vector<Family> families;
  for (Family& family : by_pattern | std::views::values) {
    const bool has_any = std::ranges::any_of(family.files | std::views::values,
                                             [&](const std::string& name) { return folder.has_file(name); });
    if (has_any && family.named_count != 0 && is_plausible(family, folder))
      families.push_back(std::move(family));
  }
  return families;
}

}  // namespace ckpt
