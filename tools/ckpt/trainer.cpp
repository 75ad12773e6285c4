#include "trainer.hpp"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include <unistd.h>

#include "command.hpp"
#include "distributed.hpp"

namespace ckpt::cli {

bool needs_trainer(std::span<char*> words) {
  const std::string_view command = words.size() > 1 ? words[1] : "";
  if (command == "consolidate" || command == "reshard")
    return std::ranges::count(words, kDistributedFlag) > 0;
  return command == "train" || command == "verify";
}

int hand_over_to_trainer(std::span<char*> words) {
  std::error_code ignored;
  const std::filesystem::path trainer =
      std::filesystem::read_symlink("/proc/self/exe", ignored).replace_filename("ckpt-train");
  ::execv(trainer.c_str(), words.data());
  const std::string reason = std::generic_category().message(errno);
  Console().error(fmt::format(
      "this '{}' needs {} ({}); configure the build with -DCKPT_WITH_TORCH=ON, which needs LibTorch",
      words[1], trainer.string(), reason));
  return static_cast<int>(Exit::trouble);
}

}  // namespace ckpt::cli
