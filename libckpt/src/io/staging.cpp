#include "io/staging.hpp"

#include <cerrno>
#include <cstdio>
#include <set>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "io/fail.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_exists(const fs::path& target) {
  fail(ErrorKind::bad_request, target, "it exists already; pass --force to replace it");
}

[[noreturn]] void fail_changed(const fs::path& target) {
  fail(ErrorKind::io, target,
       "another program wrote it while the output was being made, so it was not replaced");
}

/// /dev/stdout and /dev/fd/N lead into /proc, where a link stands for a descriptor of whoever follows it.
bool leads_to_a_descriptor(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, error); ++links) {
    if (struct statfs system{};
        ::statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC)
      return true;
    path = folder_of(path) / fs::read_symlink(path, error);
  }
  return false;
}

void sync_folder_of(const fs::path& path) {
  // The rename has happened, so a folder that we may write but not read is no reason to report failure.
  const int fd = ::open(folder_of(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd >= 0) Descriptor(fd, path, "sync").sync();
}

void sync_all_folders(const fs::path& root) {
  sync_folder_of(root / ".");
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root, ignored)) {
    if (entry.is_directory(ignored)) sync_folder_of(entry.path() / ".");
  }
}

// glibc has had renameat2 and its flags only since 2.28.
enum class Renaming : std::uint8_t { no_replace = 1, exchange = 2 };

bool rename_so(Renaming how, const fs::path& from, const fs::path& to) {
  return ::syscall(SYS_renameat2, AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), static_cast<unsigned>(how)) ==
         0;
}

/// After a renameat2 that failed: NFS and Lustre have none of its flags.
bool lacks_rename_flags() {
  return errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP;
}

/// Returns where the old folder is afterwards.
fs::path exchange_folders(const fs::path& fresh, const fs::path& target) {
  if (rename_so(Renaming::exchange, fresh, target)) return fresh;
  if (!lacks_rename_flags()) fail_errno(target, "replace");
  // In plain sight, and so never cleared, should the process be killed between the two steps.
  fs::path aside = target.native() + fresh.stem().native() + ".old";
  if (::rename(target.c_str(), aside.c_str()) != 0) fail_errno(target, "replace");
  if (::rename(fresh.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    const bool is_back = ::rename(aside.c_str(), target.c_str()) == 0;
    errno = cause;
    fail_errno(target,
               is_back ? "replace" : fmt::format("replace (the old folder is now {})", aside.string()));
  }
  return aside;
}

/// Fails if another writer has taken the name since we looked.
void rename_to_new(const fs::path& from, const fs::path& to) {
  if (rename_so(Renaming::no_replace, from, to)) return;
  if (errno != EEXIST && !lacks_rename_flags()) fail_errno(to, "rename the finished output");
  if (path_exists(to)) fail_exists(to);
  if (::rename(from.c_str(), to.c_str()) != 0) fail_errno(to, "rename the finished output");
}

/// A file that is replaced keeps its permissions.
std::optional<mode_t> permissions_of(const fs::path& target) {
  struct stat old{};
  return ::stat(target.c_str(), &old) == 0 ? std::optional(old.st_mode & 0777U) : std::nullopt;
}

gid_t new_files_group(const fs::path& target) {
  struct stat folder{};
  return ::stat(folder_of(target).c_str(), &folder) == 0 && (folder.st_mode & S_ISGID) != 0 ? folder.st_gid
                                                                                            : ::getegid();
}

fs::path checked(fs::path target, bool overwrite) {
  require_file_target(target, overwrite);
  return target;
}

}  // namespace

bool path_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool same_file(const fs::path& one, const fs::path& other) {
  std::error_code ignored;
  return fs::equivalent(one, other, ignored);
}

void create_folders(const fs::path& path) {
  if (std::error_code error; !fs::create_directories(path, error) && error)
    fail(ErrorKind::io, path, "cannot create: {}", error.message());
}

void require_file_target(const fs::path& target, bool overwrite) {
  if (target.empty()) bad_request("the output's name is empty");
  if (leads_to_a_descriptor(target))
    fail(ErrorKind::bad_request, target, "it stands for a stream such as standard output; name a file");
  std::error_code ignored;
  const fs::file_status status = fs::status(target, ignored);
  if (!target.has_filename() || fs::is_directory(status)) {
    fail(ErrorKind::bad_request, target, "it is a folder; name the file to write");
  }
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    fail(ErrorKind::bad_request, target, "not a regular file");
  }
  if (path_exists(target) && !overwrite) fail_exists(target);
  if (!fs::is_directory(folder_of(target), ignored)) {
    fail(ErrorKind::io, target, "cannot create: there is no folder {}", folder_of(target).string());
  }
}

StagedFile::StagedFile(const fs::path& target, bool overwrite, bool sync, const Access& access)
    : target_(checked(target, overwrite)),
      replaced_version_(version_of(target)),
      temporary_(target, Temporary::Kind::file,
                 permissions_of(target).value_or(0666) & access.allowed(new_files_group(target))),
      overwrite_(overwrite),
      sync_(sync || path_exists(target)),
      descriptor_(temporary_.duplicate(), target, "create") {
  if (const auto mode = permissions_of(target))
    ::fchmod(descriptor_.get(), *mode & access.allowed(new_files_group(target)));  // undoes the umask
  access.apply(temporary_path());
}

void StagedFile::reserve(std::uint64_t size) {
  // Finds a full disk before any work is done, and spares each write its block allocation.
  if (size == 0 || ::fallocate(descriptor_.get(), 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)
    fail_errno(target_, "reserve room for the output");
}

void StagedFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  descriptor_.write_at(offset, bytes);
  // Starting the disk now leaves the final sync little to wait for; that sync reports any failure.
  if (sync_ && bytes.size() >= 4096) {
    ::sync_file_range(descriptor_.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes.size()),
                      SYNC_FILE_RANGE_WRITE);
  }
}

void StagedFile::retarget(const fs::path& target) {
  require_file_target(target, overwrite_);
  target_ = target;
  replaced_version_ = version_of(target);
}

std::string StagedFile::commit() {
  const bool replaces = overwrite_ && path_exists(target_);
  if (sync_ || replaces) descriptor_.sync();
  descriptor_.close();
  std::string version = version_of(temporary_path());
  replaces ? replace_target() : rename_to_new(temporary_path(), target_);
  if (sync_ || replaces) sync_folder_of(target_);
  return version;
}

void StagedFile::replace_target() {
  if (version_of(target_) != replaced_version_) fail_changed(target_);
  // An exchange shows what was really replaced, so not even a file that arrives right now is lost.
  if (rename_so(Renaming::exchange, temporary_path(), target_)) {
    if (version_of(temporary_path()) == replaced_version_) return;
    ::rename(temporary_path().c_str(), target_.c_str());
    fail_changed(target_);
  }
  if (!lacks_rename_flags() || ::rename(temporary_path().c_str(), target_.c_str()) != 0)
    fail_errno(target_, "replace");
}

StagedFolder::StagedFolder(const fs::path& target)
    : target_(target), temporary_(target, Temporary::Kind::folder, 0777) {}

void StagedFolder::commit(bool sync, const Access& access) {
  access.apply(temporary_path());
  if (sync) sync_all_folders(temporary_path());
  rename_to_new(temporary_path(), target_);
  if (sync) sync_folder_of(target_);
}

std::set<fs::path> StagedFolder::carry_over(const std::vector<fs::path>& superseded) const {
  std::set<fs::path> dropped(superseded.begin(), superseded.end());
  for (const auto& [name, version] : versions_below(temporary_path())) dropped.insert(name);
  try {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(target_)) {
      const fs::path kept = temporary_path() / entry.path().lexically_relative(target_);
      const bool is_folder = entry.is_directory() && !entry.is_symlink();
      // A folder stays if it was empty, or if something in it stays.
      if (dropped.contains(entry.path().lexically_relative(target_)) || path_exists(kept) ||
          (is_folder && !fs::is_empty(entry)))
        continue;
      for (fs::path above; const fs::path& step : entry.path().lexically_relative(target_).parent_path()) {
        above /= step;
        fs::create_directory(temporary_path() / above, target_ / above);
      }
      if (is_folder) {
        fs::create_directory(kept, entry.path());
      } else if (::link(entry.path().c_str(), kept.c_str()) != 0) {
        fs::copy(entry.path(), kept, fs::copy_options::copy_symlinks);
      }
    }
    fs::permissions(temporary_path(), fs::status(target_).permissions());
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::io, error.path1(), "cannot keep it in the new folder: {}", error.code().message());
  }
  return dropped;
}

void StagedFolder::replace(const std::vector<fs::path>& superseded, const FileVersions& known) {
  const std::set<fs::path> dropped = carry_over(superseded);
  const auto newly_dropped = [&](const FileVersions& found) {
    return std::ranges::find_if(found, [&](const auto& file) {
      return dropped.contains(file.first) &&
             (!known.contains(file.first) || known.at(file.first) != file.second);
    });
  };
  if (const FileVersions now = versions_below(target_); newly_dropped(now) != now.end())
    fail_changed(target_ / newly_dropped(now)->first);
  sync_all_folders(temporary_path());
  const fs::path old = exchange_folders(temporary_path(), target_);

  // Others may have written into the old folder up to the last moment.
  const FileVersions last = versions_below(old);
  if (const auto changed = newly_dropped(last); changed != last.end()) {
    const Temporary unused(exchange_folders(old, target_));
    fail_changed(target_ / changed->first);
  }
  for (const auto& [name, version] : last) {
    if (dropped.contains(name) || version_of(target_ / name) == version) continue;
    create_folders((target_ / name).parent_path());
    if (::rename((old / name).c_str(), (target_ / name).c_str()) != 0)
      fail_errno(target_ / name, "keep it in the new folder");
  }
  const Temporary replaced(old);
  sync_folder_of(target_);
}

std::string text_or_nothing(const fs::path& path) {
  if (!path_exists(path)) return {};
  const SourcePtr file = file_source(path);
  return file->read(0, file->size());
}

}  // namespace ckpt
