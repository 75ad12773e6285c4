#include "commands/publish.hpp"

#include "commands/json.hpp"
#include "workflows/manifest.hpp"

namespace ckpt::commands {

Json PublishResult::json() const {
  Json files = Json::array();
  for (const PublishedFile& file : published.files)
    files.push_back({{"name", file.name},
                     {"format", output_format_name(file.format)},
                     {"bytes", file.size},
                     {"sha256", file.sha256}});
  return {{"input", input_json(input)},
          {"files", files},
          {"manifest", published.manifest},
          {"weights_digest", published.weights_digest},
          {"totals", totals_json(published.totals)},
          {"batch_norm_statistics", published.batch_norm_statistics},
          {"dry_run", dry_run}};
}

PublishResult run(const PublishRequest& request, const Context& context) {
  const Selection& selection = request.selection;
  const Opener opener(request.opening.aimed_at(selection), context);
  Checkpoint checkpoint = opener.open(request.input, Need::weights);
  PublishResult result;
  result.input = InputSummary(checkpoint);
  PublishOptions options = request.options;
  options.run = context.run;
  options.at = selection.at;
  options.averaged = selection.averaged;
  options.submodule = selection.submodule;
  options.filter = selection.filter;
  options.anywhere = selection.anywhere;
  if (request.like) options.like = &result.keep(opener.open_other(*request.like, Need::weights));
  context.before_writing();
  result.published = publish(std::move(checkpoint), request.folder, options);
  for (PublishedFile& file : result.published.files) file.name = (request.folder / file.name).name();
  result.published.manifest = (request.folder / result.published.manifest).name();
  result.list_of_sums = (request.folder / kSumsName).name();
  result.dry_run = options.dry_run;
  result.add_notes(result.published.notes);
  return result;
}

}  // namespace ckpt::commands
