#include "stores/local_store.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fail.hpp"
#include "stores/descriptor.hpp"
#include "stores/local_files.hpp"
#include "stores/local_transaction.hpp"
#include "stores/renames.hpp"

namespace ckpt {
namespace {

namespace fs = std::filesystem;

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

Stream stream_of(int fd, const std::string& name) {
  const auto input = std::make_shared<Descriptor>(fd, name, "open");
  ::posix_fadvise(input->get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  return [input](std::span<std::byte> out) {
    std::size_t filled = 0;
    for (std::size_t count = 1; count > 0 && filled < out.size(); filled += count)
      count = input->read_some(out.subspan(filled));
    return filled;
  };
}

fs::path path_of(const std::string& name) {
  return name.empty() ? "." : name;
}

class LocalStore final : public Store {
 public:
  [[nodiscard]] std::optional<StoreEntry> stat(const std::string& name) const override {
    using Kind = StoreEntry::Kind;
    const fs::path path = path_of(name);
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0) return std::nullopt;
    StoreEntry entry{
        .kind = Kind::broken_link, .version = version_in(status), .is_link = S_ISLNK(status.st_mode)};
    entry.is_stream = entry.is_link && leads_to_a_descriptor(path);
    if (entry.is_link && ::stat(path.c_str(), &status) != 0) return entry;
    entry.kind = S_ISREG(status.st_mode)   ? Kind::file
                 : S_ISDIR(status.st_mode) ? Kind::folder
                                           : Kind::special;
    entry.size = static_cast<std::uint64_t>(status.st_size);
    // Copying a file anew changes its ctime, even where the copy keeps the mtime.
    entry.content_stamp =
        fmt::format("{} {}.{}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    entry.identity = fmt::format("{} {}", status.st_dev, status.st_ino);
    return entry;
  }

  [[nodiscard]] SourcePtr file(const std::string& name) const override { return local_file(name); }
  [[nodiscard]] DirectoryPtr folder(const std::string& name) const override { return local_folder(name); }

  [[nodiscard]] std::unique_ptr<Transaction> begin(const std::string& folder,
                                                   const WriteRules& rules) const override {
    Access access;
    for (const Location& source : rules.sources) {
      if (source.store().get() == this) access.limit_to(path_of(source.name()));
    }
    return begin_local_transaction(folder, rules, access);
  }

  [[nodiscard]] Stream stream(const std::string& name) const override {
    return stream_of(::open(name.c_str(), O_RDONLY | O_CLOEXEC), name);
  }

  [[nodiscard]] std::string absolute(const std::string& name) const override {
    return Store::absolute(fs::absolute(path_of(name)));
  }

  [[nodiscard]] std::string resolve(const std::string& name) const override {
    std::error_code error;
    const fs::path real = fs::weakly_canonical(fs::absolute(path_of(name)), error);
    return error ? absolute(name) : Store::absolute(real);
  }
};

}  // namespace

std::shared_ptr<const Store> Location::local_store() {
  static const auto kStore = std::make_shared<LocalStore>();
  return kStore;
}

Stream standard_input() {
  return stream_of(::dup(STDIN_FILENO), "-");
}

}  // namespace ckpt
