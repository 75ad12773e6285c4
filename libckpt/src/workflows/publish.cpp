#include "ckpt/publish.hpp"

#include <algorithm>
#include <list>

#include "ckpt/ckpt.hpp"

#include "formats/file.hpp"
#include "io/bytes.hpp"
#include "io/fail.hpp"
#include "io/lock_file.hpp"
#include "io/staging.hpp"
#include "model/doubts.hpp"
#include "workflows/manifest.hpp"
#include "workflows/release_weights.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSumsName = "SHA256SUMS";
constexpr std::size_t kDigitsInName = 8;

std::string file_stem(std::string name) {
  if (name.empty() || name.find_first_of("/\\") != std::string::npos || name != printable(name)) {
    bad_request("\"{}\" cannot be the start of a file's name", name);
  }
  std::ranges::replace(name, '.', '_');
  return name;
}

void require_sound(Checkpoint& checkpoint, const PublishOptions& options) {
  for (const Finding& finding :
       check(checkpoint, {.accept_zeros = options.accept_zeros, .only_the_tree = true, .run = options.run})
           .findings) {
    if (finding.kind == Finding::Kind::damage) corrupt("tensor \"{}\": {}", finding.subject, finding.text);
    if (finding.kind == Finding::Kind::runs_code) {
      unsupported(
          "its pickle names {}, which can run code; if you trust the weights, `ckpt convert --safe` first",
          finding.subject);
    }
    if (finding.kind == Finding::Kind::optimizer && finding.fails)
      checkpoint.warn(fmt::format("{}: {}", finding.subject, finding.text));
  }
}

/// What the list holds already stays, since a folder may hold many releases.
std::string sums_text(const fs::path& path, const std::vector<PublishedFile>& files) {
  std::string text = text_or_nothing(path);
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  const std::vector<FileSum> listed = parse_sums(text).sums;
  for (const PublishedFile& file : files) {
    const auto known = std::ranges::find(listed, file.name, &FileSum::name);
    if (known == listed.end()) {
      text += sum_line({file.sha256, file.name});
    } else if (known->digest != file.sha256) {
      fail(ErrorKind::bad_request, path, "it lists {} with another digest", file.name);
    }
  }
  return text;
}

/// Files that appear together, once all are written and checked.
class Release {
 public:
  Release(fs::path folder, const PublishOptions& options) : folder_(std::move(folder)), options_(options) {
    std::error_code error;
    made_folder_ = fs::create_directories(folder_, error);
    if (error) fail(ErrorKind::io, folder_, "cannot create the folder: {}", error.message());
  }
  Release(const Release&) = delete;
  Release& operator=(const Release&) = delete;

  ~Release() {
    staged_.clear();
    if (std::error_code ignored; made_folder_) fs::remove(folder_, ignored);  // only if it is empty
  }

  PublishedFile add_weights(Checkpoint& weights, OutputFormat format, const std::string& stem,
                            const std::string& digest) {
    const std::string_view extension = format == OutputFormat::torch ? "pth" : "safetensors";
    StagedFile& file = staged_.emplace_back(folder_ / fmt::format("{}-unnamed.{}", stem, extension),
                                            options_.overwrite, options_.sync);
    const Saved saved = save(weights, file, {.format = format, .run = options_.run});
    weights.notes.insert(weights.notes.end(), saved.notes.begin(), saved.notes.end());
    if (digest_weights(read_file(file_source(file.temporary_path())), options_.run).front().digest !=
        digest) {
      unsupported("the {} file does not read back as the weights that went in", output_format_name(format));
    }
    PublishedFile result{.format = format,
                         .size = saved.files.front().size,
                         .sha256 = sha256_of_file(file.temporary_path(), options_.run)};
    result.name = fmt::format("{}-{}.{}", stem, result.sha256.substr(0, kDigitsInName), extension);
    const fs::path target = folder_ / result.name;
    if (path_exists(target) && sha256_of_file(target, options_.run) == result.sha256) {
      staged_.pop_back();
    } else {
      file.retarget(target);
    }
    return result;
  }

  /// Leaves a file alone that already has this text.
  void add_text(const std::string& name, const std::string& text, bool overwrite) {
    const fs::path target = folder_ / name;
    if (path_exists(target)) {
      std::string old = text_or_nothing(target);
      if (old == text) return;
      replaced_texts_.emplace_back(target, std::move(old));
    }
    require_file_target(target, overwrite);
    StagedFile& file = staged_.emplace_back(target, overwrite, options_.sync);
    file.reserve(text.size());
    file.write(0, bytes_of(text));
  }

  /// Several renames are not one step, so a failure among them undoes those before it.
  void commit() {
    std::vector<fs::path> added;
    try {
      for (StagedFile& file : staged_) {
        if (!path_exists(file.target())) added.push_back(file.target());
        file.commit();
      }
    } catch (const Error&) {
      std::error_code ignored;
      for (const fs::path& path : added) fs::remove(path, ignored);
      for (const auto& [path, text] : replaced_texts_) save_text(text, path, /*overwrite=*/true);
      throw;
    }
  }

 private:
  fs::path folder_;
  const PublishOptions& options_;
  bool made_folder_ = false;
  std::list<StagedFile> staged_;
  std::vector<std::pair<fs::path, std::string>> replaced_texts_;
};

}  // namespace

Published publish(Checkpoint checkpoint, const fs::path& folder, const PublishOptions& options) {
  const std::string stem = file_stem(options.name);
  if (folder.empty()) bad_request("the folder's name is empty");
  if (options.formats.empty() || std::ranges::count(options.formats, OutputFormat::hub) > 0)
    bad_request("weights are published as torch, safetensors or both");
  return in_file(checkpoint.origin.name, [&] {
    require_frozen_weights(checkpoint.origin, "a release");
    require_sound(checkpoint, options);
    reduce_to_release(checkpoint, options);
    if (stem != options.name)
      checkpoint.note(
          fmt::format("named it {}, since torch.hub may take what stands before a dot for the hash", stem));
    const Summary summary = summarize(checkpoint.root);
    Published published{.manifest = stem + ".json",
                        .weights_digest = digest_weights(checkpoint, options.run).front().digest,
                        .totals = summary.totals};
    if (!options.dry_run) {
      Release release(folder, options);
      for (const OutputFormat format : options.formats)
        published.files.push_back(release.add_weights(checkpoint, format, stem, published.weights_digest));
      const LockFile turn(folder / ".ckpt-sums.lock");  // others may be adding to the list too
      release.add_text(std::string(kSumsName), sums_text(folder / kSumsName, published.files),
                       /*overwrite=*/true);
      release.add_text(published.manifest, manifest_text(stem, published, summary), options.overwrite);
      release.commit();
    } else if (const fs::path manifest = folder / published.manifest;
               path_exists(manifest) &&
               !could_be_manifest(text_or_nothing(manifest), stem, published, summary, options.formats)) {
      require_file_target(manifest, options.overwrite);
    }
    published.notes = std::move(checkpoint.notes);
    return published;
  });
}

}  // namespace ckpt
