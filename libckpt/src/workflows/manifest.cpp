#include "workflows/manifest.hpp"

#include <cmath>

#include "ckpt/digest.hpp"
#include "ckpt/error.hpp"

#include "base/text.hpp"
#include "codecs/json.hpp"

namespace ckpt {
namespace {

constexpr std::int64_t kManifestVersion = 1;

}  // namespace

std::string manifest_text(const std::string& stem, const Published& published, const Summary& summary,
                          const ReleaseSource& source) {
  Tree tree;
  const auto number = [](std::uint64_t count) { return Value::integer(static_cast<std::int64_t>(count)); };
  const auto object = [&](std::initializer_list<std::pair<std::string_view, Value>> fields) {
    const Value dict = tree.dict();
    for (const auto& [key, value] : fields) tree.set(dict, key, value);
    return dict;
  };
  const Value files = tree.list();
  for (const PublishedFile& file : published.files) {
    files.items().push_back(object({{"name", tree.string(file.name)},
                                    {"format", tree.string(output_format_name(file.format))},
                                    {"bytes", number(file.size)},
                                    {"sha256", tree.string(file.sha256)}}));
  }
  const Value dtypes = tree.dict();
  for (const auto& [dtype, totals] : summary.by_dtype)
    tree.set(dtypes, dtype_name(dtype), number(totals.elements));
  const auto counter = [](std::optional<std::int64_t> count) {
    return count ? Value::integer(*count) : Value();
  };
  const auto& [epoch, step, metric] = source.milestone;
  const std::string digest = source.weights_digest.value_or(published.weights_digest);
  const Value origin = object({{"weights_digest", digest.empty() ? Value() : tree.string(digest)},
                               {"averaged", Value::boolean(source.is_averaged)},
                               {"epoch", counter(epoch)},
                               {"step", counter(step)},
                               {"metric", metric && std::isfinite(metric->value)
                                              ? object({{"name", tree.string(printable(metric->name))},
                                                        {"value", Value::real(metric->value)}})
                                              : Value()}});
  return to_json(
      object({{"manifest_version", Value::integer(kManifestVersion)},
              {"name", tree.string(stem)},
              {"files", files},
              {"weights_digest", tree.string(published.weights_digest)},
              {"weights_digest_scheme", tree.string(kWeightsDigestScheme)},
              {"tensors", number(summary.totals.tensors)},
              {"parameters", number(summary.totals.elements)},
              {"learned_parameters", number(summary.totals.elements - published.batch_norm_statistics)},
              {"batch_norm_statistics", number(published.batch_norm_statistics)},
              {"dtypes", dtypes},
              {"source", origin}}),
      /*indent=*/true);
}

bool could_be_manifest(std::string_view text, const std::string& stem, Published published,
                       const Summary& summary, const ReleaseSource& source,
                       std::span<const OutputFormat> formats) {
  try {
    Tree tree;
    const Value files = parse_json(text, tree).at("files");
    for (const OutputFormat format : formats) {
      const Value file = files.at(published.files.size());
      published.files.push_back({file.at("name").text(), format,
                                 static_cast<std::uint64_t>(file.at("bytes").as_integer()),
                                 file.at("sha256").text()});
    }
  } catch (const Error&) {
    return false;  // no manifest, or one of fewer files
  }
  return manifest_text(stem, published, summary, source) == text;
}

}  // namespace ckpt
