#include "workflows/shared_stage.hpp"

#include <algorithm>
#include <set>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "ckpt/save.hpp"
#include "ckpt/version.hpp"

#include "codecs/sha256.hpp"
#include "io/crc.hpp"
#include "io/fail.hpp"
#include "io/staging.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

/// Copying a file anew changes its ctime, even where the copy keeps the mtime.
std::string version_on_disk(const std::string& name) {
  struct stat status{};
  if (::stat(name.c_str(), &status) != 0) return name;
  return fmt::format("{} {} {}.{}", name, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

std::uint32_t crc_of_file(const fs::path& path, Executor& executor) {
  const SourcePtr file = file_source(path);
  std::uint32_t whole = 0;
  executor.run_and_fold(
      divide_up<std::uint64_t>(file->size(), kBlockSize),
      [&](std::size_t index, Workspace& workspace) {
        const auto block =
            workspace.first.take(std::min<std::uint64_t>(kBlockSize, file->size() - (index * kBlockSize)));
        file->read(index * kBlockSize, block);
        return std::pair(crc_of(block), block.size());
      },
      [&](std::size_t /*index*/, const auto& part) { whole = join_crcs(whole, part.first, part.second); });
  return whole;
}

}  // namespace

std::string job_digest(const FolderPlan& plan, const Origin& input, const Team& team) {
  Sha256 digest;
  const auto add = [&](std::string_view text) {
    digest.add(bytes_of(fmt::format("{}:", text.size()))).add(bytes_of(text));
  };
  add(version());
  add(team.job);
  for (const FileEntry& file : input.files) add(version_on_disk(file.name));
  for (const PlannedFile& file : plan.files) {
    add(file.name);
    add(file.plan.literal_bytes());
  }
  return hex(digest.finish());
}

SharedStage::SharedStage(const fs::path& target, const FolderPlan& plan, const Team& team,
                         const std::string& digest)
    : root_(target.parent_path() /
            fmt::format(".ckpt-{:08x}.shared", crc_of(bytes_of(target.filename().native())))),
      can_resume_(!team.job.empty() && !digest.empty()) {
  const std::vector<std::string> digests = team.exchange(digest);
  if (const auto other =
          std::ranges::find_if(digests, [&](const std::string& one) { return one != digests.front(); });
      other != digests.end())
    bad_request("ranks 0 and {} differ in their arguments, their input files or their release of ckpt",
                other - digests.begin());
  try {
    if (team.rank == 0) prepare(target, plan, digest);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::io, error.path1(), "cannot prepare it for the output: {}", error.code().message());
  }
  team.exchange({});
  if (!path_exists(folder()))
    fail(ErrorKind::io, target, "rank {} does not see the files of rank 0; all need one shared file system",
         team.rank);
}

SharedStage::~SharedStage() {
  if (lock_ && !can_resume_) remove();
}

void SharedStage::prepare(const fs::path& target, const FolderPlan& plan, const std::string& digest) {
  fs::create_directory(root_);
  lock_.emplace(::open((root_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666), root_, "lock");
  if (::flock(lock_->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail(ErrorKind::io, target, "another job is writing it");
  if (!can_resume_ || text_or_nothing(root_ / "job") != digest) {
    for (const char* name : {"job", "receipts", "files"}) fs::remove_all(root_ / name);
  }
  fs::create_directory(folder());
  fs::create_directory(root_ / "receipts");
  if (can_resume_) save_text(digest, root_ / "job", /*overwrite=*/true);

  std::set<fs::path> planned;
  for (const PlannedFile& file : plan.files) planned.insert({folder() / file.name, folder() / file.alias});
  std::vector<fs::path> half_written;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder())) {
    if (!entry.is_directory() && !planned.contains(entry.path())) half_written.push_back(entry.path());
  }
  for (const fs::path& path : half_written) fs::remove(path);
}

fs::path SharedStage::receipt_path(const PlannedFile& file) const {
  return root_ / "receipts" / hex(Sha256().add(bytes_of(file.name)).finish());
}

std::string SharedStage::receipt(const PlannedFile& file, Executor& executor) const {
  std::string text;
  for (const std::string& name : {file.name, file.alias}) {
    if (!name.empty() && path_exists(folder() / name))
      text += fmt::format("{:08x} {}\n", crc_of_file(folder() / name, executor), name);
  }
  return text;
}

bool SharedStage::is_finished(const PlannedFile& file, Executor& executor) const {
  const std::string earlier = text_or_nothing(receipt_path(file));
  return !earlier.empty() && earlier == receipt(file, executor);
}

void SharedStage::mark_finished(const PlannedFile& file, Executor& executor) const {
  if (can_resume_) save_text(receipt(file, executor), receipt_path(file), /*overwrite=*/true);
}

void SharedStage::disown() const {
  std::error_code ignored;
  fs::remove(root_ / "job", ignored);
}

void SharedStage::remove() const {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

}  // namespace ckpt
