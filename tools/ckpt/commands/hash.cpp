#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include "ckpt/ckpt.hpp"

#include "command.hpp"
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

class Hash final : public Command {
 public:
  [[nodiscard]] Help help() const override {
    return {"hash",
            "Print or check the SHA-256 of files, or a digest of the weights alone",
            {"ckpt hash model.pt"}};
  }

  void declare(Arguments& arguments) override {
    arguments.required("FILE", paths_, "Files or folders; '-' is standard input");
  }

  Exit run(Console& console) override {
    for (const std::string& path : paths_) {
      for (const std::string& file : files_at(path)) {
        console.verbatim(sum_line({sha256_of_file(file, console.run_options()), file}));
      }
    }
    return Exit::yes;
  }

 private:
  std::vector<std::string> paths_;
};

}  // namespace

CommandPtr hash_command() {
  return std::make_unique<Hash>();
}

}  // namespace ckpt::cli
