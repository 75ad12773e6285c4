#include "stores/bucket_mounts.hpp"

#include <cerrno>
#include <cstdio>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "stores/descriptor.hpp"
#include "stores/renames.hpp"

namespace ckpt {

void require_seeks_and_renames(const std::filesystem::path& stage, const std::string& output,
                               bool renames_folders) {
  constexpr long kFuse = 0x65735546;
  if (struct statfs mount{}; ::statfs(stage.c_str(), &mount) != 0 || mount.f_type != kFuse) return;
  const auto require = [&](bool works, const char* ability) {
    if (works) return;
    if (errno == ENOSPC || errno == EDQUOT || errno == EIO) fail_errno(output, "write");
    fail(ErrorKind::unsupported, output,
         "its file system cannot {}; if that is a mounted bucket, give the output as s3://BUCKET/KEY",
         ability);
  };
  const std::filesystem::path folder = stage / ".probe";
  const std::filesystem::path renamed = stage / ".probed";
  create_folders(folder);
  Descriptor file(::open((folder / "a").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR), output,
                  "create");
  require(::pwrite(file.get(), "b", 1, 1) == 1 && ::pwrite(file.get(), "a", 1, 0) == 1,
          "write a file's parts out of order");
  file.close();
  require(::rename((folder / "a").c_str(), (folder / "b").c_str()) == 0, "rename files");
  require(!renames_folders || ::rename(folder.c_str(), renamed.c_str()) == 0, "rename folders");
  std::error_code error;
  std::filesystem::remove_all(renames_folders ? renamed : folder, error);
  if (error) fail_system(output, "remove a temporary file", error);
}

}  // namespace ckpt
