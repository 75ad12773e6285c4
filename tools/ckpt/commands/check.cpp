#include "ckpt/check.hpp"

#include <algorithm>

#include "ckpt/text.hpp"
#include "ckpt/walk.hpp"

#include "commands.hpp"
#include "formats/folder.hpp"
#include "formats/ranks/ranks.hpp"
#include "input.hpp"
#include "json.hpp"
#include "model/doubts.hpp"
#include "output.hpp"
#include "table.hpp"

namespace ckpt::cli {
namespace {

Json report_json(const Checkpoint& checkpoint, const CheckReport& report) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings) {
    findings.push_back({{"kind", finding_name(finding.kind)},
                        {"fails", finding.fails},
                        {"subject", finding.subject},
                        {"text", finding.text}});
  }
  return {{"input", origin_json(checkpoint)},
          {"passed", report.passed()},
          {"tensors", report.tensors},
          {"tensors_without_checksum", report.tensors_without_checksum},
          {"findings", findings}};
}

void print_report(const std::string& path, const CheckReport& report, Console& console) {
  Table table("<<");
  for (const Finding& finding : report.findings) {
    table.row({finding.fails ? Table::Cell("FAIL", Style::red) : Table::Cell("warn", Style::yellow),
               fmt::format("{}: {}", path_text(finding.subject), finding.text)});
  }
  table.print(console);
  if (console.quiet()) return;
  const auto failures = static_cast<std::size_t>(std::ranges::count(report.findings, true, &Finding::fails));
  std::string verdict =
      fmt::format("{}: {}, {} read", path, failures == 0 ? "OK" : "FAILED with " + counted(failures, "fault"),
                  counted(report.tensors, "tensor"));
  if (report.findings.size() > failures)
    verdict += ", " + counted(report.findings.size() - failures, "warning");
  console.line(verdict, failures == 0 ? Style::green : Style::red);
}

class Check final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"check",
            "Read every byte, and report damage, NaN, a misfit optimizer and classes that run code",
            {"ckpt check downloaded.pt", "ckpt check --strict run/step-900"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("IN", path_, "A checkpoint file, a folder of shards or a Hub index");
    arguments.flag("--strict", options_.strict, "Also fail for any class that weights_only=True refuses");
    arguments.flag("--allow-non-finite", options_.allow_non_finite, "Only warn of NaN and infinity");
    declare_accept_zeros(arguments, options_.accept_zeros);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    const Checkpoint checkpoint = open_input(console);
    options_.run = console.run_options();
    const CheckReport report = check(checkpoint, options_);
    console.notes(checkpoint.notes);
    if (report.tensors_without_checksum > 0) {
      console.note({Note::Level::info, fmt::format("the format stores no checksum for {}, so a flipped bit "
                                                   "would go unseen; compare `ckpt hash` with a known sum",
                                                   counted(report.tensors_without_checksum, "tensor"))});
    }
    if (console.json()) {
      console.result(report_json(checkpoint, report));
    } else {
      print_report(path_, report, console);
    }
    return report.passed() ? Exit::yes : Exit::no;
  }

 private:
  /// One shard can be checked by itself. A folder that may lack a rank must not pass for sound.
  [[nodiscard]] Checkpoint open_input(Console& console) const {
    Checkpoint checkpoint = input_.open(path_, Need::anything, console);
    if (!checkpoint.origin.folder) return checkpoint;
    const OpenOptions options = input_.options(console);
    const Origin& origin = checkpoint.origin;
    if (origin.is_optimizer_left_out && origin.is_world_size_counted &&
        !ranks_list_all_parameters(checkpoint))
      doubt_last_rank(checkpoint, options, origin.world_size.value_or(1),
                      "the optimizer state does not show it");
    require_no_doubt(origin, options);
    return checkpoint;
  }

  std::string path_;
  CheckOptions options_;
  Input input_;
};

}  // namespace

CommandPtr check_command() {
  return std::make_unique<Check>();
}

}  // namespace ckpt::cli
