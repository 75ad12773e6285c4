// `strip-prefix`, `add-prefix` and `rename`.
#include "commands/rename.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "output.hpp"
#include "reports/renamed.hpp"

namespace ckpt::cli {
namespace {

using Rule = decltype(commands::RenameRequest::rule);

class RenamingCommand : public Command {
 public:
  void declare(Arguments& arguments) final {
    arguments.required("IN", request_.input, kInputHelp);
    declare_rule(arguments);
    arguments.option({"--at", "PATH", "Change only the keys below this path, such as 'state_dict'"}, at_);
    arguments.answers(Action::rename_subtree);
    declare_parameter_order(arguments, request_.order);
    output_.declare(arguments);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) final {
    request_.output = output_.parsed();
    request_.rule = rule(at_);
    const commands::RenameResult& result = console.call(request_);
    if (!console.wants_report()) return Exit::yes;
    if (!print_renamed(result.renamed, console)) console.line(nothing_to_do());
    if (result.like) {
      for (const auto& [from, to, keys] : result.like->changes)
        console.print(R"(  "{}" -> "{}": {})", from, to, counted(keys, "key"));
    }
    console.line(written_text(result.output));
    return Exit::yes;
  }

 private:
  virtual void declare_rule(Arguments& arguments) = 0;
  [[nodiscard]] virtual Rule rule(const std::string& at) = 0;
  /// What to say when no key has changed.
  [[nodiscard]] virtual std::string_view nothing_to_do() const = 0;

  commands::RenameRequest request_;
  std::string at_;
  OutputArguments output_;
};

class StripPrefix final : public RenamingCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"strip-prefix",
            "Remove 'module.' and the other wrappers from a checkpoint's keys",
            {"ckpt strip-prefix ddp.pt plain.pt", "ckpt strip-prefix --in-place ddp.pt",
             "ckpt strip-prefix --prefix model. lightning.ckpt plain.pt"}};
  }

 private:
  void declare_rule(Arguments& arguments) override {
    arguments.option(
        {"--prefix", "P", "Remove P once from each key that starts with it, instead of the wrappers"},
        options_.prefix);
    declare_anywhere(arguments, options_.anywhere);
    declare_keep_inner_modules(arguments, options_.keep_inner_modules);
  }

  Rule rule(const std::string& at) override {
    options_.at = at;
    return options_;
  }

  [[nodiscard]] std::string_view nothing_to_do() const override { return "nothing to strip"; }

  StripOptions options_;
};

class AddPrefix final : public RenamingCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"add-prefix",
            "Add 'module.' to a checkpoint's keys, as DDP would have saved them",
            {"ckpt add-prefix plain.pt ddp.pt",
             "ckpt add-prefix --prefix backbone. --at model plain.pt nested.pt"}};
  }

 private:
  void declare_rule(Arguments& arguments) override {
    arguments.option({"--prefix", "P", "Add P instead of 'module.'"}, options_.prefix);
  }

  Rule rule(const std::string& at) override {
    options_.at = at;
    return options_;
  }

  [[nodiscard]] std::string_view nothing_to_do() const override { return "found no keys to add a prefix to"; }

  AddPrefixOptions options_;
};

/// A pattern may hold `=`, as in `(?=x)`; a key hardly does.
KeyMap parse_map(const std::string& text) {
  const std::size_t split = text.rfind('=');
  if (split == std::string::npos) usage_error("expected REGEX=REPLACEMENT");
  return {text.substr(0, split), text.substr(split + 1)};
}

class Rename final : public RenamingCommand {
 public:
  [[nodiscard]] Help help() const override {
    return {"rename",
            "Rename keys by regular expressions, or so that they match the keys of another checkpoint",
            {R"(ckpt rename in.pt out.pt --map '^layers\.(\d+)\.=blocks.\1.')",
             "ckpt rename pretrained.pt out.pt --like my-model.pt"}};
  }

 private:
  void declare_rule(Arguments& arguments) override {
    arguments.repeated(
        {"--map", "REGEX=REPLACEMENT",
         R"(Replace each match of REGEX in a key. \1 stands for the first group. Several maps are applied in turn)"},
        [this](const std::string& text) { maps_.push_back(parse_map(text)); });
    arguments.answers(Action::map_keys);
    arguments.option({"--like", "OTHER",
                      "Find and apply the changes of prefix that give the keys of the checkpoint OTHER"},
                     like_);
  }

  Rule rule(const std::string& at) override {
    if (maps_.empty() == !like_) usage_error("give either --map or --like");
    if (like_) return commands::LikeOther{*like_, {.at = at}};
    return RenameOptions{maps_, at};
  }

  [[nodiscard]] std::string_view nothing_to_do() const override { return "no key has changed"; }

  std::vector<KeyMap> maps_;
  std::optional<Location> like_;
};

}  // namespace

CommandPtr strip_prefix_command() {
  return std::make_unique<StripPrefix>();
}

CommandPtr add_prefix_command() {
  return std::make_unique<AddPrefix>();
}

CommandPtr rename_command() {
  return std::make_unique<Rename>();
}

}  // namespace ckpt::cli
