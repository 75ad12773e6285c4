#include "renaming.hpp"

#include "ckpt/optimizer.hpp"
#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "json.hpp"

namespace ckpt::cli {

void RenamingCommand::declare(Arguments& arguments) {
  arguments.required("IN", path_, "A checkpoint file or folder");
  declare_rule(arguments);
  arguments.option({"--at", "PATH", "Change only what lies below this path, such as 'state_dict'"}, at_);
  declare_parameter_order(arguments, order_);
  output_.declare(arguments);
  input_.declare(arguments);
}

Exit RenamingCommand::run(Console& console) {
  output_.validate();
  output_.keep_whole_storages();
  Checkpoint checkpoint = input_.open(path_, output_.need(), console);
  if (output_.need() == Need::everything)
    arrange_optimizers(checkpoint, {.order = order_, .parameters = input_.parameters()});
  const RenameReport report = rename(checkpoint, at_, console);
  const Saved saved = output_.write(checkpoint, console);

  if (console.json()) {
    Json result = {{"input", origin_json(checkpoint)},
                   {"renamed", renamed_json(report)},
                   {"output", output_.json(saved)}};
    add_to_result(result);
    console.result(std::move(result));
  } else if (!console.quiet()) {
    if (!print_renamed(report, console)) console.line(nothing_to_do());
    print_details(console);
    console.line(output_.text(saved));
  }
  return Exit::yes;
}

bool print_renamed(const RenameReport& report, Console& console) {
  bool any = false;
  for (const Renamed& part : report) {
    if (part.changed == 0) continue;
    any = true;
    console.print("{}: renamed {} of {}, as in {} -> {}", part.path.empty() ? "state dict" : part.path,
                  part.changed, counted(part.names, part.optimizer ? "parameter name" : "key"),
                  part.example_before, part.example_after);
    if (!part.unchanged.empty()) console.print("  unchanged: {}", list_some(part.unchanged, 8));
  }
  return any;
}

Json renamed_json(const RenameReport& report) {
  Json list = Json::array();
  for (const Renamed& part : report) {
    list.push_back({{"path", part.path},
                    {"optimizer", part.optimizer},
                    {"names", part.names},
                    {"changed", part.changed},
                    {"unchanged", part.unchanged}});
  }
  return list;
}

}  // namespace ckpt::cli
