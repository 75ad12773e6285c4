#include "workflows/manifest.hpp"

#include "ckpt/digest.hpp"
#include "ckpt/error.hpp"

#include "codecs/json.hpp"

namespace ckpt {
namespace {

constexpr std::int64_t kManifestVersion = 1;

}  // namespace

std::string manifest_text(const std::string& stem, const Published& published, const Summary& summary) {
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
  return to_json(object({{"manifest_version", Value::integer(kManifestVersion)},
                         {"name", tree.string(stem)},
                         {"files", files},
                         {"weights_digest", tree.string(published.weights_digest)},
                         {"weights_digest_scheme", tree.string(kWeightsDigestScheme)},
                         {"tensors", number(summary.totals.tensors)},
                         {"parameters", number(summary.totals.elements)},
                         {"dtypes", dtypes}}),
                 /*indent=*/true);
}

bool could_be_manifest(std::string_view text, const std::string& stem, Published published,
                       const Summary& summary, std::span<const OutputFormat> formats) {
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
  return manifest_text(stem, published, summary) == text;
}

}  // namespace ckpt
