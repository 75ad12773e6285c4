#include "commands/check.hpp"

#include "base/text.hpp"
#include "commands/json.hpp"
#include "formats/ranks/ranks.hpp"
#include "tree/doubts.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {

Json CheckResult::json() const {
  Json findings = Json::array();
  for (const Finding& finding : report.findings)
    findings.push_back({{"kind", finding_name(finding.kind)},
                        {"fails", finding.fails},
                        {"subject", finding.subject},
                        {"text", finding.text}});
  return {{"input", input_json(input)},
          {"passed", report.passed()},
          {"tensors", report.tensors},
          {"tensors_without_checksum", report.tensors_without_checksum},
          {"findings", findings}};
}

CheckResult run(const CheckRequest& request, const Context& context) {
  const Opener opener(request.opening, context);
  CheckResult result;
  Checkpoint& checkpoint = result.keep(opener.open(request.input, Need::anything));
  // One shard can be checked by itself, but a folder that may lack a rank must not pass.
  if (checkpoint.provenance->folder) {
    const LimitScope scope(context.limits);
    doubt_if_unread_rank_is_missing(checkpoint, opener.options());
    require_no_doubt(checkpoint, opener.options());
  }
  CheckOptions options = request.options;
  options.run = context.run;
  result.input = InputSummary(checkpoint);
  result.report = check(checkpoint, options);
  result.is_yes = result.report.passed();
  result.add_notes(checkpoint.notes);
  if (const std::size_t unchecked = result.report.tensors_without_checksum; unchecked > 0)
    result.notes.push_back(
        {Note::Level::info, fmt::format("the format stores no checksum for {}, so a flipped bit would go "
                                        "unseen; compare the file's SHA-256 with a known one",
                                        counted(unchecked, "tensor"))});
  return result;
}

}  // namespace ckpt::commands
