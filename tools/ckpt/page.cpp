#include "page.hpp"

#include <unistd.h>

#include "base/text.hpp"

namespace ckpt::cli {

void PageArguments::declare(Arguments& arguments) {
  arguments.flag_or_option(
      {"--html", "FILE",
       "Write an HTML report with a searchable tree and histograms, to FILE or to standard output"},
      path_);
  arguments.flag("-f,--force", overwrite_, "Replace an existing HTML report");
  arguments.answers(Action::overwrite);
}

std::optional<commands::PageRequest> PageArguments::parsed(const Console& console) const {
  if (!path_) {
    if (overwrite_) usage_error("--force applies only to the report of --html");
    return std::nullopt;
  }
  if (!is_for_standard_output()) return commands::PageRequest{Location(*path_), overwrite_};
  if (console.json())
    usage_error("--json and --html cannot both go to standard output; name a file after --html");
  if (path_->empty() && isatty(STDOUT_FILENO) == 1)
    usage_error("name a file after --html, as in --html report.html");
  return commands::PageRequest();
}

void PageArguments::report(const std::string& page, Console& console) const {
  if (is_for_standard_output()) {
    console.verbatim(page);
  } else if (path_ && console.wants_report()) {
    console.print("wrote {}: {}", *path_, size_text(page.size()));
  }
}

}  // namespace ckpt::cli
