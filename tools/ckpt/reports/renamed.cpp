#include "reports/renamed.hpp"

#include "base/text.hpp"

namespace ckpt::cli {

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

}  // namespace ckpt::cli
