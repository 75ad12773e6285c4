#include "workflows/manifest.hpp"

#include <algorithm>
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

bool describes_release(std::string_view text, const Published& published,
                       std::span<const OutputFormat> formats) {
  try {
    Tree tree;
    const Value manifest = parse_json(text, tree);
    const std::vector<Value>& files = manifest.at("files").items();
    const auto has_format = [](Value file, OutputFormat format) {
      return file.get("format").is_string(output_format_name(format));
    };
    const auto is_same = [](Value file, const PublishedFile& own) {
      return file.get("name").is_string(own.name) && file.get("sha256").is_string(own.sha256);
    };
    return manifest.get("weights_digest").is_string(published.weights_digest) &&
           std::ranges::equal(files, formats, has_format) &&
           (published.files.empty() || std::ranges::equal(files, published.files, is_same));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace ckpt
