#include "trainer.hpp"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <system_error>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "arguments.hpp"
#include "base/text.hpp"

namespace ckpt::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_start(const fs::path& trainer, int cause) {
  throw Error(ErrorKind::io, trainer, "cannot start: " + std::generic_category().message(cause));
}

/// What `ldd` would print; with `symbols`, also those that no library has.
std::string loader_report(const fs::path& trainer, bool symbols) {
  std::vector<std::string> settings = {"LD_TRACE_LOADED_OBJECTS=1"};
  if (symbols) settings.insert(settings.end(), {"LD_WARN=1", "LD_BIND_NOW=1"});
  std::vector<char*> environment;
  for (std::string& setting : settings) environment.push_back(setting.data());
  for (char** own = environ; *own != nullptr; ++own) environment.push_back(*own);
  environment.push_back(nullptr);

  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start(trainer, errno);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    ::posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  std::string name = trainer;
  const std::array<char*, 2> words = {name.data(), nullptr};
  pid_t child = 0;
  const int cause = ::posix_spawn(&child, name.c_str(), &actions, nullptr, words.data(), environment.data());
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);

  std::string report;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = ::read(ends[0], block.data(), block.size())) > 0;)
    report.append(block.data(), static_cast<std::size_t>(size));
  ::close(ends[0]);
  if (cause != 0) fail_to_start(trainer, cause);
  ::waitpid(child, nullptr, 0);
  return report;
}

/// What keeps the trainer from loading; empty if nothing does.
std::string lack_of(const fs::path& trainer) {
  std::vector<std::string> missing;
  std::istringstream lines(loader_report(trainer, false));
  for (std::string name, rest; lines >> name && std::getline(lines, rest);) {
    if (rest == " => not found") missing.push_back(name);
  }
  if (!missing.empty()) return "cannot find " + list_some(missing);
  return loader_report(trainer, true).find("undefined symbol") == std::string::npos
             ? ""
             : "found another build of it";
}

// NOLINTBEGIN(concurrency-mt-unsafe): no thread has started
bool look_in_conda_environment() {
  const char* prefix = std::getenv("CONDA_PREFIX");
  if (prefix == nullptr) return false;
  const char* before = std::getenv("LD_LIBRARY_PATH");
  const bool has_more = before != nullptr && *before != '\0';
  return ::setenv("LD_LIBRARY_PATH",
                  fmt::format("{}/lib{}{}", prefix, has_more ? ":" : "", has_more ? before : "").c_str(),
                  1) == 0;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

void become_trainer(std::span<char*> words) {
  std::error_code ignored;
  const fs::path trainer = fs::read_symlink("/proc/self/exe", ignored).replace_filename("ckpt-train");
  if (!fs::exists(trainer, ignored)) {
    usage_error(
        "this '{}' needs {}, which neither the program's archive nor the Python package includes. Unpack the "
        "trainer's archive over the program's and run that ckpt, or build from source with "
        "-DCKPT_WITH_TORCH=ON; "
        "docs/install.md has the steps",
        words[1], trainer.string());
  }
  std::string lack = lack_of(trainer);
  if (!lack.empty() && look_in_conda_environment()) lack = lack_of(trainer);
  if (!lack.empty()) {
    usage_error(
        "this '{0}' needs LibTorch {1}, and {2}; activate a conda environment with conda-forge's "
        "'libtorch={1}=cpu*', or name its lib folder in LD_LIBRARY_PATH",
        words[1], CKPT_TORCH_VERSION, lack);
  }
  ::execv(trainer.c_str(), words.data());
  fail_to_start(trainer, errno);
}

}  // namespace ckpt::cli
