#include "stores/access.hpp"

#include <sys/stat.h>
#include <unistd.h>

namespace ckpt {

void Access::limit_to(const std::filesystem::path& input) {
  struct stat status{};
  if (::stat(input.c_str(), &status) != 0) return;
  // A folder only decides who gets in. Whoever may read a file may also enter a folder that is made from it.
  const auto granted = [&status](mode_t bits) -> mode_t {
    if (S_ISDIR(status.st_mode)) return (bits & 01U) != 0 ? 07 : 0;
    return (bits & 04U) != 0 ? (bits & 07U) | 01U : 0;
  };
  const mode_t to_group = granted(status.st_mode >> 3U);
  const mode_t to_others = granted(status.st_mode);
  other_bits_ &= to_others;
  if (!group_ && to_group != to_others) group_ = status.st_gid;
  group_bits_ &= group_ == status.st_gid ? to_group : to_others;
}

mode_t Access::allowed(gid_t group) const {
  // The members of another group are "others" to the input.
  const mode_t to_group = group_.value_or(group) == group ? group_bits_ : other_bits_;
  return S_IRWXU | (to_group << 3U) | other_bits_;
}

void Access::inherit(int fd, const struct stat& old) const {
  const bool has_group =
      ::fchown(fd, old.st_uid, old.st_gid) == 0 || ::fchown(fd, static_cast<uid_t>(-1), old.st_gid) == 0;
  mode_t mode = old.st_mode & ACCESSPERMS;
  // Our own group gets no more than the old file gave to others.
  if (!has_group) mode &= ~mode_t{S_IRWXG} | ((mode & S_IRWXO) << 3U);
  if (struct stat now{}; ::fstat(fd, &now) == 0) ::fchmod(fd, mode & allowed(now.st_gid));
}

void Access::apply(const std::filesystem::path& output) const {
  struct stat status{};
  if (::stat(output.c_str(), &status) != 0) return;
  const mode_t mode = status.st_mode & ALLPERMS;
  const mode_t kept = mode & (allowed(status.st_gid) | S_ISGID | S_ISVTX);
  if (kept != mode) ::chmod(output.c_str(), kept);
}

}  // namespace ckpt
