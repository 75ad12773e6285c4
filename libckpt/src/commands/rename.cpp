#include "commands/rename.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "commands/json.hpp"
#include "tree/provenance.hpp"

namespace ckpt::commands {
namespace {

struct ApplyRule {
  RenameReport operator()(const StripOptions& options) const { return strip_prefix(checkpoint, options); }
  RenameReport operator()(const AddPrefixOptions& options) const { return add_prefix(checkpoint, options); }
  RenameReport operator()(const RenameOptions& options) const { return rename_keys(checkpoint, options); }

  RenameReport operator()(const LikeOther& rule) const {
    const Checkpoint other = opener.open_other(rule.other, Need::weights);
    add_inputs(checkpoint, other);
    const RenameLikeReport& fit = result.like.emplace(rename_like(checkpoint, other, rule.options));
    const auto warn_of = [&](const std::vector<std::string>& keys, std::string_view what) {
      if (!keys.empty())
        checkpoint.warn(fmt::format("{} {} {}: {}", counted(keys.size(), "key"), what, rule.other.name(),
                                    list_some(keys, 8)));
    };
    warn_of(fit.unexpected, "left over, not in");
    warn_of(fit.missing, "missing, only in");
    warn_of(fit.other_shape, "with another shape in");
    return fit.renamed;
  }

  Checkpoint& checkpoint;
  const Opener& opener;
  RenameResult& result;
};

}  // namespace

Json renamed_json(const RenameReport& report) {
  Json list = Json::array();
  for (const Renamed& part : report)
    list.push_back({{"path", part.path},
                    {"optimizer", part.optimizer},
                    {"names", part.names},
                    {"changed", part.changed},
                    {"unchanged", part.unchanged}});
  return list;
}

Json RenameResult::json() const {
  Json whole = {{"input", input_json(input)}, {"renamed", renamed_json(renamed)}, {"output", output.json()}};
  if (!like) return whole;
  Json changes = Json::array();
  for (const auto& [from, to, keys] : like->changes)
    changes.push_back({{"from", from}, {"to", to}, {"keys", keys}});
  whole["like"] = {{"changes", changes},
                   {"unexpected", like->unexpected},
                   {"missing", like->missing},
                   {"other_shape", like->other_shape}};
  return whole;
}

RenameResult run(const RenameRequest& request, const Context& context) {
  Output output = request.output;
  output.validate();
  output.options.trim_storages = false;
  const Opener opener(request.opening, context);
  RenameResult result;
  Checkpoint& checkpoint = result.keep(opener.open(request.input, output.need()));
  result.input = InputSummary(checkpoint);
  if (output.need() == Need::everything)
    arrange_optimizers(checkpoint, {.order = request.order, .parameters = opener.options().parameters});
  result.renamed = std::visit(ApplyRule{checkpoint, opener, result}, request.rule);
  result.output = output.write(checkpoint, context, result);
  return result;
}

}  // namespace ckpt::commands
