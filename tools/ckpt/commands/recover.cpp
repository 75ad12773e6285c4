#include "ckpt/recover.hpp"

#include <algorithm>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "commands.hpp"
#include "json.hpp"
#include "output.hpp"
#include "table.hpp"

namespace ckpt::cli {
namespace {

Json losses_json(const std::vector<Loss>& losses) {
  Json list = Json::array();
  for (const auto& [path, reason, filled] : losses)
    list.push_back({{"path", path}, {"reason", reason}, {"filled", filled}});
  return list;
}

void print_losses(const std::vector<Loss>& losses, Console& console) {
  Table table("<<<");
  for (const auto& [path, reason, filled] : losses)
    table.row({filled ? Table::Cell("filled", Style::yellow) : Table::Cell("lost", Style::red),
               path_text(path), reason});
  table.print(console);
}

class Recover final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "recover",
        "Rescue every whole tensor from a cut-off or damaged checkpoint",
        {"ckpt recover last.pt rescued.pt", "ckpt recover run/step-900 rescued.pt --fill-from run/step-800"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", path_, "A damaged file, or a folder with a shard missing");
    output_.declare_without_in_place(arguments);
    arguments.option(
        {"--fill-from", "OLDER", "Take what is lost from this checkpoint, and list it as filled"},
        older_path_);
    declare_accept_zeros(arguments, options_.accept_zeros);
    declare_parameter_order(arguments, options_.order);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    output_.validate();
    const std::optional<Checkpoint> older =
        older_path_ ? std::optional(input_.open_other(*older_path_, Need::what_is_settled, console))
                    : std::nullopt;
    options_.open = input_.options(console);
    options_.fill_from = older ? &*older : nullptr;
    const Recovered recovered = recover(path_, options_);
    const Saved saved = output_.write(recovered.checkpoint, console);
    if (recovered.unverified > 0)
      console.note(
          {Note::Level::info, counted(recovered.unverified, "rescued tensor has", "rescued tensors have") +
                                  " no checksum, so damage within one would not show"});
    if (console.json()) {
      console.result({{"rescued", recovered.tensors},
                      {"unverified", recovered.unverified},
                      {"lost", losses_json(recovered.losses)},
                      {"output", output_.json(saved)}});
    } else {
      print_losses(recovered.losses, console);
      const auto filled = std::ranges::count(recovered.losses, true, &Loss::filled);
      if (!console.quiet())
        console.print("rescued {}{}, lost {}; {}", counted(recovered.tensors, "tensor"),
                      filled == 0 ? "" : fmt::format(", filled {}", filled),
                      std::ssize(recovered.losses) - filled, output_.text(saved));
    }
    return recovered.losses.empty() ? Exit::yes : Exit::no;
  }

 private:
  std::string path_;
  std::optional<std::string> older_path_;
  RecoverOptions options_;
  Output output_;
  Input input_;
};

}  // namespace

CommandPtr recover_command() {
  return std::make_unique<Recover>();
}

}  // namespace ckpt::cli
