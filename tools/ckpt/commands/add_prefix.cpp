#include "renaming.hpp"

namespace ckpt::cli {
namespace {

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

  RenameReport rename(Checkpoint& checkpoint, const std::string& at, Console& /*console*/) override {
    options_.at = at;
    return add_prefix(checkpoint, options_);
  }

  [[nodiscard]] std::string_view nothing_to_do() const override { return "found no keys to add a prefix to"; }

  AddPrefixOptions options_;
};

}  // namespace

CommandPtr add_prefix_command() {
  return std::make_unique<AddPrefix>();
}

}  // namespace ckpt::cli
