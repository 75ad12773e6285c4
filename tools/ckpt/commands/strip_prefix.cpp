#include "renaming.hpp"

namespace ckpt::cli {
namespace {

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
    arguments.option({"--prefix", "P", "Remove P once from the keys that have it, instead of the wrappers"},
                     options_.prefix);
    declare_inner_modules(arguments, options_);
  }

  RenameReport rename(Checkpoint& checkpoint, const std::string& at, Console& /*console*/) override {
    options_.at = at;
    return strip_prefix(checkpoint, options_);
  }

  [[nodiscard]] std::string_view nothing_to_do() const override { return "nothing to strip"; }

  StripOptions options_;
};

}  // namespace

CommandPtr strip_prefix_command() {
  return std::make_unique<StripPrefix>();
}

}  // namespace ckpt::cli
