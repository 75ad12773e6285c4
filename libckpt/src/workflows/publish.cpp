// Each file takes two passes over the weights. The first writes them. The second reads the staged file back,
// for its SHA-256, the weights digest, NaN and infinity, and a comparison with what was written.
#include "ckpt/publish.hpp"

#include <algorithm>
#include <map>

#include "ckpt/walk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/file.hpp"
#include "formats/writers.hpp"
#include "ops/sums.hpp"
#include "pytorch/globals.hpp"
#include "stream/checksums.hpp"
#include "tree/doubts.hpp"
#include "workflows/check.hpp"
#include "workflows/check_bytes.hpp"
#include "workflows/manifest.hpp"
#include "workflows/release_weights.hpp"
#include "workflows/save.hpp"
#include "workflows/survey.hpp"
#include "workflows/target.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kDigitsInName = 8;

std::string file_stem(std::string name) {
  if (name.empty() || name.find_first_of("/\\") != std::string::npos || name != printable(name))
    bad_request("\"{}\" cannot be the start of a file's name", name);
  std::ranges::replace(name, '.', '_');
  return name;
}

/// All that can be told without reading the tensors through.
void require_plausible(Checkpoint& checkpoint, std::span<const NamedTensor> tensors,
                       const PublishOptions& options) {
  const CheckOptions checking{.accept_zeros = options.accept_zeros, .run = options.run};
  CheckReport report;
  check_for_zeros(tensors, {}, checking, report);
  check_metadata(checkpoint, checking, report);
  for (const Finding& finding : report.findings) {
    if (finding.kind == Finding::Kind::damage)
      corrupt(finding.remedies, "tensor \"{}\": {}", finding.subject, finding.text);
    if (finding.kind == Finding::Kind::runs_code && !is_routine_global(finding.subject))
      unsupported({{Action::make_safe, "if you trust the weights"}},
                  "the checkpoint's pickle names {}, which can run code", finding.subject);
    if (finding.kind == Finding::Kind::optimizer && finding.fails)
      checkpoint.warn(fmt::format("{}: {}", finding.subject, finding.text));
  }
}

void require_finite(Checkpoint& weights, const Survey& found, const PublishOptions& options) {
  if (found.non_finite.empty()) return;
  const std::string text = "there is NaN or infinity in " + list_some(found.non_finite);
  if (!options.allow_non_finite) bad_request({{Action::allow_non_finite, "if that is intended"}}, "{}", text);
  weights.warn(text);
}

std::map<std::string, std::string> layouts_in(Value root) {
  std::map<std::string, std::string> layouts;
  for (const auto& [path, tensor] : list_tensors(root))
    layouts.emplace(path, fmt::format("{} {}", dtype_name(tensor.dtype()), shape_text(tensor.shape())));
  return layouts;
}

bool has_crcs(const Survey& found, std::span<const NamedTensor> written,
              std::span<const std::uint32_t> crcs) {
  for (std::size_t index = 0; index < written.size(); ++index) {
    const auto read = found.crcs.find(written[index].name);
    if (read != found.crcs.end() && read->second != crcs[index]) return false;
  }
  return true;
}

/// What the list holds already stays, since a folder may hold many releases.
std::string sums_text(const Location& list, const std::vector<PublishedFile>& files) {
  std::string text = text_or_nothing(list);
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  const std::vector<FileSum> listed = parse_sums(text).sums;
  for (const PublishedFile& file : files) {
    const auto known = std::ranges::find(listed, file.name, &FileSum::name);
    if (known == listed.end()) {
      text += sum_line({file.sha256, file.name});
    } else if (known->digest != file.sha256) {
      fail(ErrorKind::bad_request, list.name(),
           "it already lists {} with a different hash; choose another name or folder", file.name);
    }
  }
  return text;
}

class Publisher {
 public:
  Publisher(Checkpoint& weights, ReleaseSource source, Location folder, std::string stem,
            const PublishOptions& options)
      : weights_(weights),
        source_(std::move(source)),
        folder_(std::move(folder)),
        stem_(std::move(stem)),
        options_(options),
        summary_(summarize(weights.root)),
        published_({.manifest = stem_ + ".json",
                    .totals = summary_.totals,
                    .batch_norm_statistics =
                        summary_.parts.empty() ? 0 : summary_.parts.front().batch_norm_statistics}) {}

  /// Checks what write() would, as far as that is possible without the files' names.
  void rehearse() {
    take(survey(weights_, nullptr, options_.run));
    const Location manifest = folder_ / published_.manifest;
    if (exists(manifest) && !is_published_already()) require_file_target(manifest, options_.overwrite);
  }

  void write() {
    transaction_ = folder_.store()->begin(
        folder_.name(), {.name = folder_.name(), .sync = options_.sync, .is_collection = true});
    for (const OutputFormat format : options_.formats) add_weights(format);
  }

  /// Others may be adding to the list of sums too. A remote store has no lock, so there the loser tries
  /// again.
  void commit() {
    constexpr int kMostAttempts = 20;
    transaction_->lock();
    for (int attempt = 1;; ++attempt) {
      const std::string seen = text_or_nothing(folder_ / kSumsName);
      try {
        add_text(kSumsName, sums_text(folder_ / kSumsName, published_.files), /*overwrite=*/true);
        if (options_.overwrite || !is_published_already())
          add_text(published_.manifest, manifest_text(stem_, published_, summary_, source_),
                   options_.overwrite);
        transaction_->commit(published_.manifest);
        return;
      } catch (const Error&) {
        if (!folder_.store()->is_remote() || attempt == kMostAttempts) throw;
        transaction_->lock();
        if (text_or_nothing(folder_ / kSumsName) == seen) throw;
      }
    }
  }

  [[nodiscard]] const Published& published() const { return published_; }

 private:
  [[nodiscard]] bool is_published_already() const {
    return describes_release(text_or_nothing(folder_ / published_.manifest), published_, options_.formats);
  }

  void take(const Survey& found) {
    if (!published_.weights_digest.empty()) return;
    require_finite(weights_, found, options_);
    published_.weights_digest = found.weights_digest;
  }

  void add_weights(OutputFormat format) {
    const std::string_view extension = traits_of(format).extension;
    const std::string unnamed = fmt::format("{}-unnamed{}", stem_, extension);
    Saved saved{.format = format};
    const FilePlan plan = plan_file(weights_, {}, saved);
    std::ranges::move(saved.notes, std::back_inserter(weights_.notes));
    const std::unique_ptr<StagedFile> sink = transaction_->create(unnamed);
    Executor executor(options_.run);
    const std::vector<std::uint32_t> crcs = plan.write_with_crcs(*sink, executor);
    sink->finish();

    const SourcePtr file = transaction_->read_back(unnamed);
    const Checkpoint read_back = read_file(file);
    const Survey found = survey(read_back, file.get(), options_.run);
    take(found);
    if (layouts_in(read_back.root) != layouts_in(weights_.root) || !has_crcs(found, plan.tensors(), crcs) ||
        found.weights_digest != published_.weights_digest)
      unsupported(
          "the {} file that was written differs from the weights when it is read back, so nothing was "
          "published",
          output_format_name(format));

    const std::string name = fmt::format("{}-{}{}", stem_, found.sha256.substr(0, kDigitsInName), extension);
    published_.files.push_back({name, format, plan.size(), found.sha256});
    if (exists(folder_ / name) && sha256_of_file(folder_ / name, options_.run) == found.sha256) {
      transaction_->discard(unnamed);
    } else {
      claim(name, options_.overwrite);
      transaction_->rename(unnamed, name);
    }
  }

  /// Leaves a file alone that already has this text.
  void add_text(const std::string& name, const std::string& text, bool overwrite) {
    if (exists(folder_ / name) && text_or_nothing(folder_ / name) == text) return;
    claim(name, overwrite);
    write_text(*transaction_, name, text);
  }

  void claim(const std::string& name, bool overwrite) {
    if (!exists(folder_ / name)) return;
    require_file_target(folder_ / name, overwrite);
    transaction_->supersede(name, version_of(folder_ / name));
  }

  Checkpoint& weights_;
  ReleaseSource source_;
  Location folder_;
  std::string stem_;
  const PublishOptions& options_;
  Summary summary_;
  Published published_;
  std::unique_ptr<Transaction> transaction_;
};

}  // namespace

Published publish(Checkpoint checkpoint, const Location& folder, const PublishOptions& options) {
  const std::string stem = file_stem(options.name);
  if (folder.name().empty()) bad_request("the folder's name is empty");
  if (options.formats.empty() ||
      std::ranges::any_of(options.formats, [](OutputFormat format) { return traits_of(format).is_folder; }))
    bad_request("weights can be published as torch, safetensors or both");
  return in_file(checkpoint.origin.name, [&] {
    require_frozen_weights(checkpoint, "a release");
    const std::vector<NamedTensor> whole_input = list_tensors(checkpoint.root);
    require_plausible(checkpoint, whole_input, options);
    const ReleaseSource source = reduce_to_release(checkpoint, options);
    if (stem != options.name)
      checkpoint.note(fmt::format(
          "named the release {}, since torch.hub may take what stands before a dot for the hash", stem));

    Publisher publisher(checkpoint, source, folder, stem, options);
    options.dry_run ? publisher.rehearse() : publisher.write();
    // Damage anywhere casts doubt on the weights too. This reads only what has not been read yet.
    Executor executor(options.run);
    verify_checksums(executor, whole_input);
    executor.throw_if_cancelled();
    if (!options.dry_run) publisher.commit();
    Published published = publisher.published();
    published.notes = std::move(checkpoint.notes);
    return published;
  });
}

}  // namespace ckpt
