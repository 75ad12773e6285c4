#include "ckpt/rename.hpp"

#include "ckpt/text.hpp"

#include "json.hpp"
#include "renaming.hpp"

namespace ckpt::cli {
namespace {

/// A pattern may hold `=`, as in `(?=x)`; a key hardly does.
KeyMap parse_map(const std::string& text) {
  const std::size_t split = text.rfind('=');
  if (split == std::string::npos) usage_error("--map \"{}\": expected REGEX=REPLACEMENT", text);
  return {text.substr(0, split), text.substr(split + 1)};
}

class Rename final : public RenamingCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"rename",
            "Rename keys by regular expressions, or so that they fit another checkpoint",
            {R"(ckpt rename in.pt out.pt --map '^layers\.(\d+)\.=blocks.\1.')",
             "ckpt rename pretrained.pt out.pt --like my-model.pt"}};
  }

 private:
  void declare_rule(Arguments& arguments) override {
    arguments.repeated(
        {"--map", "REGEX=REPLACEMENT", R"(Replace each match; \1 is the first group. May be repeated)"},
        maps_);
    arguments.option({"--like", "OTHER", "Work out the prefix changes that give OTHER's keys"}, like_);
  }

  RenameReport rename(Checkpoint& checkpoint, const std::string& at, Console& console) override {
    if (maps_.empty() == !like_) usage_error("give either --map or --like");
    if (!like_) {
      RenameOptions options{.at = at};
      std::ranges::transform(maps_, std::back_inserter(options.maps), parse_map);
      return rename_keys(checkpoint, options);
    }
    const Checkpoint other = input().open_other(*like_, Need::weights, console);
    checkpoint.origin.other_inputs.push_back(other.origin);
    fit_ = rename_like(checkpoint, other, {.at = at});
    const auto warn_of = [&](const std::vector<std::string>& keys, std::string_view what) {
      if (!keys.empty())
        checkpoint.warn(
            fmt::format("{} {} {}: {}", counted(keys.size(), "key"), what, *like_, list_some(keys, 8)));
    };
    warn_of(fit_.unexpected, "left over, not in");
    warn_of(fit_.missing, "missing, only in");
    warn_of(fit_.other_shape, "with another shape in");
    return fit_.renamed;
  }

  void add_to_result(Json& result) const override {
    if (!like_) return;
    Json changes = Json::array();
    for (const auto& [from, to, keys] : fit_.changes)
      changes.push_back({{"from", from}, {"to", to}, {"keys", keys}});
    result["like"] = {{"changes", changes},
                      {"unexpected", fit_.unexpected},
                      {"missing", fit_.missing},
                      {"other_shape", fit_.other_shape}};
  }

  void print_details(Console& console) const override {
    for (const auto& [from, to, keys] : fit_.changes)
      console.print(R"(  "{}" -> "{}": {})", from, to, counted(keys, "key"));
  }

  [[nodiscard]] std::string_view nothing_to_do() const override { return "no key has changed"; }

  std::vector<std::string> maps_;
  std::optional<std::string> like_;
  RenameLikeReport fit_;
};

}  // namespace

CommandPtr rename_command() {
  return std::make_unique<Rename>();
}

}  // namespace ckpt::cli
