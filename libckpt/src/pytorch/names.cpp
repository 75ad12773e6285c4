#include "pytorch/names.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <limits>

#include "tensor/source.hpp"

namespace ckpt {

Names keys_of(Value dict) {
  Names names;
  for (const auto& [key, value] : dict.dict()) {
    if (key.is(Kind::string)) names.push_back(key.text());
  }
  return names;
}

Names tied_names(std::span<const NamedTensor> tensors) {
  const std::vector<std::size_t> firsts = first_of_ties(tensors);
  Names tied;
  for (std::size_t index = 0; index < firsts.size(); ++index) {
    if (firsts[index] != index) tied.push_back(tensors[index].name);
  }
  return tied;
}

bool mentions(std::string_view text, std::span<const std::string_view> words) {
  std::string word;
  char previous = '\0';
  for (const char next : std::string(text) + ' ') {
    const auto letter = static_cast<unsigned char>(next);
    if (std::isalpha(letter) == 0 ||
        (std::isupper(letter) != 0 && std::islower(static_cast<unsigned char>(previous)) != 0)) {
      if (std::ranges::count(words, word) > 0) return true;
      word.clear();
    }
    if (std::isalpha(letter) != 0) word += static_cast<char>(std::tolower(letter));
    previous = next;
  }
  return false;
}

std::string leading_wrappers(const Names& names) {
  std::string common;
  for (std::size_t dot = 0;
       !names.empty() && (dot = names.front().find('.', common.size())) != std::string::npos;) {
    const std::string longer = names.front().substr(0, dot + 1);
    const std::string segment = longer.substr(common.size(), dot - common.size());
    if ((segment != "module" && !is_wrapper_segment(segment)) ||
        !std::ranges::all_of(names, [&](const std::string& name) { return name.starts_with(longer); }))
      break;
    common = longer;
  }
  return common;
}

bool is_batch_norm_statistic(std::string_view key) {
  key.remove_prefix(key.rfind('.') + 1);
  return key == "running_mean" || key == "running_var" || key == "num_batches_tracked";
}

bool is_wrapper_segment(std::string_view segment) {
  return segment == "_orig_mod" || segment == "_fsdp_wrapped_module" ||
         segment == "_checkpoint_wrapped_module" || segment == "_forward_module";
}

Unwrapping Unwrapping::of(const Names& names) {
  std::size_t common = names.empty() ? 0 : std::numeric_limits<std::size_t>::max();
  for (const std::string& name : names) {
    std::size_t count = 0;
    bool leading = true;
    for_each_module_segment(name, [&](std::string_view segment) {
      leading = leading && (segment == "module" || is_wrapper_segment(segment));
      if (leading && segment == "module") ++count;
    });
    common = std::min(common, count);
  }
  return {.leading_modules = common};
}

std::string Unwrapping::operator()(std::string_view name) const {
  std::string bare;
  std::size_t modules_left = leading_modules;
  for_each_module_segment(name, [&](std::string_view segment) {
    if (is_wrapper_segment(segment)) return;
    if (segment == "module" && bare.empty() && modules_left > 0) {
      --modules_left;
    } else if (segment != "module" || bare.empty() || !inner_modules) {
      bare.append(segment).push_back('.');
    }
  });
  return bare.append(name.substr(name.rfind('.') + 1));
}

constexpr std::array<std::string_view, 2> kAverageCounters = {"n_averaged", "steps"};

std::string_view average_counter(const Names& names) {
  for (const std::string_view counter : kAverageCounters) {
    const auto belongs = [counter](const std::string& name) {
      return name == counter || name.starts_with(kModulePrefix);
    };
    if (names.size() > 1 && std::ranges::count(names, counter) > 0 && std::ranges::all_of(names, belongs))
      return counter;
  }
  return {};
}

bool has_average_counter(Value state_dict) {
  // Looking for the counter first spares most dicts a copy of their keys.
  return std::ranges::any_of(kAverageCounters,
                             [&](std::string_view counter) { return state_dict.dict().contains(counter); }) &&
         !average_counter(keys_of(state_dict)).empty();
}

}  // namespace ckpt
