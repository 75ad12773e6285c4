#include "ckpt/rename.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/regex.hpp"
#include "ops/renaming.hpp"

namespace ckpt {
namespace {

Regex pattern_of(const KeyMap& map) {
  if (map.pattern.empty()) bad_request("the pattern is empty; '^' stands for the start of a key");
  try {
    return Regex(map.pattern);
  } catch (const std::regex_error& error) {
    bad_request("\"{}\" is not a regular expression: {}", map.pattern, error.what());
  }
}

class CompiledMap {
 public:
  explicit CompiledMap(const KeyMap& map) : pattern_(pattern_of(map)) {
    const std::string& text = map.replacement;
    for (std::size_t index = 0; index < text.size(); ++index) {
      const bool is_group =
          (text[index] == '\\' || text[index] == '$') && text[index + 1] >= '0' && text[index + 1] <= '9';
      if (!is_group) {
        if (text[index] == '\\')
          bad_request(R"(in the replacement "{}", a backslash must be followed by a group's number)",
                      map.replacement);
        format_.append(text[index] == '$' ? 2 : 1, text[index]);
        continue;
      }
      const auto group = static_cast<unsigned>(text[++index] - '0');
      if (group > pattern_.group_count())
        bad_request("the pattern \"{}\" has no group {} for the replacement to use", map.pattern, group);
      format_ += group == 0 ? "$&" : fmt::format("$0{}", group);
    }
  }

  [[nodiscard]] std::string operator()(const std::string& name) const {
    return pattern_.replaced(name, format_);
  }

 private:
  Regex pattern_;
  std::string format_;
};

}  // namespace

RenameReport rename_keys(Checkpoint& checkpoint, const RenameOptions& options) {
  const std::vector<CompiledMap> maps(options.maps.begin(), options.maps.end());
  std::vector<Renaming> renamings = renamable_parts(checkpoint.root, options.at);
  std::vector<bool> used(maps.size());
  for (Renaming& renaming : renamings) {
    renaming.rule = [&maps](std::string_view name) {
      std::string result(name);
      for (const CompiledMap& map : maps) result = map(result);
      return result;
    };
    for (std::string name : renaming.names) {
      for (std::size_t index = 0; index < maps.size(); ++index) {
        const std::string before = std::exchange(name, maps[index](name));
        if (name != before) used[index] = true;
      }
    }
  }
  for (std::size_t index = 0; index < maps.size(); ++index) {
    if (!used[index])
      fail(ErrorKind::bad_request, checkpoint.origin.name, {{Action::inspect, "to see the keys"}},
           "the pattern \"{}\" changes no key", options.maps[index].pattern);
  }
  let_copies_follow(renamings);
  return carry_out(checkpoint, renamings);
}

}  // namespace ckpt
