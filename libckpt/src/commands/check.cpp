#include "commands/check.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands/json.hpp"
#include "formats/any_folder.hpp"
#include "formats/ranks/ranks.hpp"
#include "io/locations.hpp"
#include "tree/doubts.hpp"
#include "tree/paths.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {

namespace {

/// Opening stops at the first fault, but the user wants to know all the files to fetch again.
Checkpoint open_or_name_bad_shards(const Opener& opener, const Location& input) {
  try {
    return opener.open(input, Need::anything);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::corrupt || !is_folder(input)) throw;
    const LimitScope scope(opener.options().limits);
    BadShards bad;
    std::ignore = damage_in([&] { bad = find_bad_shards(folder_at(input), opener.options().run); });
    if (bad.size() < 2) throw;
    std::vector<std::string> faults;
    for (const auto& [name, fault] : bad) faults.push_back(fmt::format("{} ({})", name, fault));
    throw Error(error.kind(), error.where(),
                fmt::format("{}. The bad shards are {}", describe(error, error.where()),
                            list_some(faults, faults.size())),
                error.remedies());
  }
}

}  // namespace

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
  Checkpoint& checkpoint = result.keep(open_or_name_bad_shards(opener, request.input));
  // One shard can be checked by itself, but a folder that may lack a rank must not pass.
  if (checkpoint.provenance->folder) {
    const LimitScope scope(context.limits);
    doubt_if_unread_rank_is_missing(checkpoint, opener.options());
    require_no_doubt(checkpoint, opener.options());
  }
  CheckOptions options = request.options;
  options.run = context.run;
  if (request.like) options.like = &result.keep(opener.open_other(*request.like, Need::weights));
  result.input = InputSummary(checkpoint);
  result.report = check(checkpoint, options);
  result.is_yes = result.report.passed();
  result.add_notes(checkpoint.notes);
  const bool has_outer_crc =
      checkpoint.origin.compression == "zip" || checkpoint.origin.compression == "gzip";
  if (const std::size_t unchecked = result.report.tensors_without_checksum; unchecked > 0 && !has_outer_crc)
    result.notes.push_back(
        {Note::Level::info, fmt::format("the format stores no checksum for {}, so a flipped bit would go "
                                        "unseen; compare the file's SHA-256 with a known one",
                                        counted(unchecked, "tensor"))});
  return result;
}

}  // namespace ckpt::commands
