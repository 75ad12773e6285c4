#include "run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "ckpt/open.hpp"

#include "arguments.hpp"
#include "run.hpp"

namespace trainer {
namespace {

/// ClassyVision's file is stale after a run without --layout classy, or one that stopped within a phase.
bool is_newest(const std::filesystem::path& classy, const std::filesystem::path& last) {
  if (std::error_code ignored; !std::filesystem::exists(last, ignored)) return true;
  const ckpt::Checkpoint own = ckpt::open(last);
  const ckpt::Checkpoint other = ckpt::open(classy);
  const ckpt::Value data = own.root.at("data");
  return data.at("batch").as_integer() == 0 &&
         data.at("phase").as_integer() ==
             other.root.at("classy_state_dict").at("train_phase_idx").as_integer() + 1;
}

}  // namespace

bool RunFolder::is_resumed(const std::filesystem::path& checkpoint) const {
  std::error_code ignored;
  return resumed_ && std::filesystem::equivalent(*resumed_, checkpoint, ignored);
}

bool RunFolder::require_usable() const {
  if (is_forced_) return true;
  std::error_code ignored;
  const std::filesystem::path file = last_checkpoint(path_, false);
  const std::filesystem::path shards = last_checkpoint(path_, true);
  const std::filesystem::path classy = path_ / "checkpoint.torch";
  if (std::filesystem::exists(file, ignored) && std::filesystem::exists(shards, ignored))
    usage_error("both {} and {} exist; move the one that you do not need, or pass --force", file.string(),
                shards.string());
  const std::filesystem::path& last = std::filesystem::exists(shards, ignored) ? shards : file;
  if (is_resumed(last) || (is_resumed(classy) && is_newest(classy, last))) return true;
  for (const std::filesystem::path& path : {last, classy}) {
    if (std::filesystem::exists(path, ignored))
      usage_error("{0} exists; pass --resume {0} to continue from it, or --force to replace it",
                  path.string());
  }
  if (const std::vector<std::string> phases = classy_files_in(path_); !phases.empty())
    usage_error("{} is another run's checkpoint; name another folder, or pass --force",
                (path_ / phases.front()).string());
  return false;
}

void RunFolder::claim() {
  lock_.emplace(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), path_, "open");
  // Where the file system has no locks, a new run's first save still refuses to replace another's.
  if (::flock(lock_->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    usage_error("{}: another run is saving into it; name another folder with --out", path_.string());
  std::ignore = require_usable();
}

}  // namespace trainer
