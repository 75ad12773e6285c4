#include "commands/check.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"
#include "table.hpp"
#include "tree/paths.hpp"

namespace ckpt::cli {
namespace {

void print_report(const std::string& path, const CheckReport& report, Console& console) {
  Table table("<<");
  for (const Finding& finding : report.findings) {
    table.row(
        {finding.fails ? Table::Cell("FAIL", Style::red) : Table::Cell("warn", Style::yellow),
         fmt::format("{}: {}", path_text(finding.subject), console.advised(finding.text, finding.remedies))});
  }
  table.print(console);
  if (console.quiet()) return;
  const auto failures = static_cast<std::size_t>(std::ranges::count(report.findings, true, &Finding::fails));
  std::string conclusion =
      fmt::format("{}: {}, {} read", path, failures == 0 ? "OK" : "FAILED with " + counted(failures, "fault"),
                  counted(report.tensors, "tensor"));
  if (report.findings.size() > failures)
    conclusion += ", " + counted(report.findings.size() - failures, "warning");
  console.line(conclusion, failures == 0 ? Style::green : Style::red);
}

class Check final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"check",
            "Read a whole checkpoint, and report damage, NaN, an optimizer that does not fit, and classes "
            "that run code",
            {"ckpt check downloaded.pt", "ckpt check --strict run/step-900"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", request_.input, kInputHelp);
    arguments.flag("--strict", request_.options.strict,
                   "Also fail for any class that torch.load refuses with weights_only=True");
    arguments.flag("--allow-non-finite", request_.options.allow_non_finite,
                   "Warn of NaN and infinity, instead of failing");
    arguments.answers(Action::allow_non_finite);
    declare_like(arguments, request_.like);
    declare_accept_zeros(arguments, request_.options.accept_zeros);
    declare_opening(arguments, request_.opening);
  }

  Exit run(Console& console) override {
    const commands::CheckResult& result = console.call(request_);
    if (!console.json()) print_report(request_.input.name(), result.report, console);
    return exit_of(result);
  }

 private:
  commands::CheckRequest request_;
};

}  // namespace

CommandPtr check_command() {
  return std::make_unique<Check>();
}

}  // namespace ckpt::cli
