#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "ckpt/ckpt.hpp"

#include "commands.hpp"
#include "input.hpp"
#include "json.hpp"

namespace ckpt::cli {
namespace {

namespace fs = std::filesystem;

/// The path itself, or every file below it in sorted order.
std::vector<std::string> files_at(const std::string& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return {path};
  std::vector<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    // A broken link is listed, so that hashing it reports the missing file.
    if (std::error_code ignored; entry->is_regular_file(ignored) || !entry->exists(ignored))
      files.push_back(entry->path());
  }
  if (error) throw Error(ErrorKind::io, path, "cannot list: " + error.message());
  if (files.empty()) throw Error(ErrorKind::bad_request, path, "the folder has no files");
  std::ranges::sort(files);
  return files;
}

std::string sha256_of(const std::string& name, Console& console) {
  return name == "-" ? sha256_of_standard_input(console.run_options())
                     : sha256_of_file(name, console.run_options());
}

/// A file's text if it could be a list of sums, and else nullopt.
std::optional<std::string> text_of(const std::string& name) {
  constexpr std::size_t kProbe = 4096;
  std::ifstream file;
  if (name != "-") file.open(name, std::ios::binary);
  std::istream& in = name == "-" ? std::cin : file;
  std::string text(kProbe, '\0');
  text.resize(static_cast<std::size_t>(in.read(text.data(), kProbe).gcount()));
  if (in.bad() || (name != "-" && !file.is_open()))
    throw Error(ErrorKind::io, name, "cannot read: " + std::generic_category().message(errno));
  if (text.find('\0') != std::string::npos) return std::nullopt;
  return text.append(std::istreambuf_iterator<char>(in), {});
}

class Hash final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {
        "hash",
        "Print or check the SHA-256 of files, or a digest of the weights alone",
        {"ckpt hash model.pt run/step-900", "ckpt hash --check SHA256SUMS",
         "ckpt hash --check resnet50-0676ba61.pth", "ckpt hash --weights run/step-900 model.safetensors"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("FILE", paths_, "Files or folders; '-' is standard input");
    arguments.flag("-c,--check", check_,
                   "Check the files that a list of sums names, or the hash in a file's own name");
    arguments.flag("--weights", weights_,
                   "Digest each set of weights, whatever its format, sharding or wrappers");
    arguments.flag("--tensors", tensors_, "The same, and list each tensor's digest");
    arguments.option({"--at", "PATH", "With --weights: only the weights at this path"}, at_);
    input_.declare(arguments);
  }

  Exit run(Console& console) override {
    weights_ = weights_ || tensors_;
    if (check_ && weights_) usage_error("--check is for the sums of files, not for --weights");
    if (!weights_ && (!at_.empty() || input_.any_given()))
      usage_error("--at and the opening options need --weights");

    for (const std::string& path : paths_) {
      go_on_after_error(console, Exit::trouble, [&] {
        if (weights_) {
          hash_weights(path, console);
        } else if (check_) {
          check(path, console);
        } else {
          hash_files(path, console);
        }
      });
    }
    if (console.json()) {
      console.result(weights_ ? Json{{"scheme", kWeightsDigestScheme}, {"weights", results_}}
                              : Json{{"files", results_}});
    }
    return exit_;
  }

 private:
  /// As with sha256sum, one bad file does not keep the others from being read.
  template <typename Work>
  void go_on_after_error(Console& console, Exit exit, const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      console.error(error.what());
      exit_ = std::max(exit_, exit);
    }
  }

  void hash_files(const std::string& path, Console& console) {
    for (const std::string& file : files_at(path)) {
      go_on_after_error(console, Exit::trouble, [&] {
        const FileSum sum{sha256_of(file, console), file};
        results_.push_back({{"name", sum.name}, {"sha256", sum.digest}});
        if (!console.json()) console.exact_line(sum_line(sum));
      });
    }
  }

  void hash_weights(const std::string& path, Console& console) {
    Checkpoint checkpoint = input_.open_one_of_several(path, Need::weights, console);
    opened_.push_back(checkpoint.origin);
    if (opened_.size() == paths_.size()) input_.require_options_used(opened_, console);
    select_subtree(checkpoint, at_);
    note_beside_weights(checkpoint);
    const std::vector<WeightsDigest> digests = digest_weights(checkpoint, console.run_options());
    console.notes(checkpoint.notes);
    for (const WeightsDigest& weights : digests) {
      const std::string where = weights.path.empty() ? at_ : join_path(at_, weights.path);
      results_.push_back(
          {{"name", path}, {"path", where}, {"role", role_name(weights.role)}, {"digest", weights.digest}});
      if (!console.json()) console.print("{}  {}{}", weights.digest, path, where.empty() ? "" : "  " + where);
      if (!tensors_) continue;
      Json& listed = results_.back()["tensors"] = Json::array();
      for (const auto& [name, digest] : weights.tensors) {
        listed.push_back({{"name", name}, {"digest", digest}});
        if (!console.json()) console.print("  {}  {}", digest, name);
      }
    }
  }

  void check(const std::string& path, Console& console) {
    if (std::error_code ignored; fs::is_directory(path, ignored))
      throw Error(ErrorKind::bad_request, path, "it is a folder; name its list of sums");
    const SumList list = parse_sums(text_of(path).value_or(""));
    if (list.sums.empty()) {
      const std::optional<std::string> start = digest_in_name(fs::path(path).filename().native());
      if (!start)
        throw Error(ErrorKind::bad_request, path,
                    "not a list of SHA-256 sums, and its name has no hash as in resnet-0676ba61.pth");
      if (start->size() < kFewestDigits)
        throw Error(
            ErrorKind::bad_request, path,
            fmt::format(
                "torch.hub would take \"{}\" in its name for the hash, which is too short to check anything",
                *start));
      check_file({*start, path}, console);
      return;
    }
    if (!list.malformed_lines.empty()) {
      console.error(fmt::format("{}: {} no SHA-256 sum and could not be checked, the first being line {}",
                                path, counted(list.malformed_lines.size(), "line holds", "lines hold"),
                                list.malformed_lines.front()));
      exit_ = std::max(exit_, Exit::no);
    }
    for (const FileSum& sum : list.sums) check_file(sum, console);
  }

  void check_file(const FileSum& expected, Console& console) {
    std::optional<std::string> digest;
    go_on_after_error(console, Exit::no, [&] { digest = sha256_of(expected.name, console); });
    const bool ok = digest && digest->starts_with(expected.digest);
    if (!ok) exit_ = std::max(exit_, Exit::no);
    results_.push_back(
        {{"name", expected.name}, {"sha256", or_null(digest)}, {"expected", expected.digest}, {"ok", ok}});
    if (console.json() || (ok && console.quiet())) return;
    console.line(fmt::format("{}: {}", expected.name,
                             ok       ? "OK"
                             : digest ? "FAILED"
                                      : "FAILED open or read"),
                 ok ? Style::plain : Style::red);
  }

  static constexpr std::size_t kFewestDigits = 4;

  std::vector<std::string> paths_;
  bool check_ = false;
  bool weights_ = false;
  bool tensors_ = false;
  std::string at_;
  Input input_;
  std::vector<Origin> opened_;
  Json results_ = Json::array();
  Exit exit_ = Exit::yes;
};

}  // namespace

CommandPtr hash_command() {
  return std::make_unique<Hash>();
}

}  // namespace ckpt::cli
