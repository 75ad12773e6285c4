#include "codecs/tar.hpp"

#include <charconv>
#include <filesystem>
#include <optional>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/window.hpp"

namespace ckpt {
namespace {

constexpr std::uint64_t kTarBlock = 512;

std::string field(std::string_view header, std::size_t offset, std::size_t size) {
  const std::string_view padded = header.substr(offset, size);
  return std::string(padded.substr(0, padded.find('\0')));
}

std::uint64_t member_size(std::string_view header) {
  std::uint64_t size = 0;
  if (header[124] == '\x80') {  // GNU tar writes sizes from 8 GiB on in binary
    for (const char byte : header.substr(128, 8)) size = size << 8U | static_cast<unsigned char>(byte);
    return size;
  }
  const std::string digits(trimmed(field(header, 124, 12)));
  if (std::from_chars(digits.data(), digits.data() + digits.size(), size, 8).ec != std::errc())
    corrupt("a tar header is damaged; copy the file again");
  return size;
}

std::string member_name(std::string_view header) {
  const bool is_posix = field(header, 257, 6) == "ustar";
  const std::string folder = is_posix ? field(header, 345, 155) : "";
  return (folder.empty() ? "" : folder + '/') + field(header, 0, 100);
}

std::string without_leading_dot(std::string name) {
  while (name.starts_with("./") || name.starts_with('/')) name.erase(0, name.find('/') + 1);
  return name;
}

/// What does not fit into a member's header stands in a PAX or GNU record before it.
struct Overrides {
  void add_pax(std::string_view records) {
    const auto value_of = [records](std::string_view key) -> std::optional<std::string> {
      const std::size_t found = records.find(key);
      if (found == std::string_view::npos) return std::nullopt;
      const std::string_view rest = records.substr(found + key.size());
      return std::string(rest.substr(0, rest.find('\n')));
    };
    name = value_of(" path=");
    link = value_of(" linkpath=");
    size = parse_number<std::uint64_t>(value_of(" size=").value_or(""));
    is_sparse = records.find(" GNU.sparse.") != std::string_view::npos;
  }

  std::optional<std::string> name;
  std::optional<std::string> link;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;
};

/// Where a symbolic link leads, from the archive's top.
std::string link_target(const std::string& name, const std::string& link) {
  return (std::filesystem::path(name).parent_path() / link).lexically_normal();
}

class TarMembers {
 public:
  void add(std::string_view header, const Overrides& own, const SourcePtr& content) {
    const char type = header[156];
    const std::string name = without_leading_dot(own.name.value_or(member_name(header)));
    const std::string link = own.link.value_or(field(header, 157, 100));
    if (type == 'S' || own.is_sparse)
      unsupported("the tar archive stores {} as a sparse file; unpack the archive first", name);
    if (type == '0' || type == '\0') files_[name] = content;
    if (type == '1' || type == '2')
      links_[name] = type == '1' ? without_leading_dot(link) : link_target(name, link);
  }

  [[nodiscard]] std::map<std::string, SourcePtr> with_links() && {
    for (const auto& [name, target] : links_) {
      const auto found = files_.find(target);
      files_[name] = found != files_.end() ? found->second : nullptr;
    }
    return std::move(files_);
  }

 private:
  std::map<std::string, SourcePtr> files_;
  std::map<std::string, std::string> links_;
};

}  // namespace

bool starts_like_tar(std::string_view head) {
  return head.size() >= 262 && head.substr(257).starts_with("ustar");
}

std::map<std::string, SourcePtr> read_tar(const SourcePtr& archive) {
  constexpr std::uint64_t kLongestRecord = kMiB;
  TarMembers members;
  Overrides next;
  // A tar file that is cut between two members lacks only its closing block of zeros.
  for (std::uint64_t offset = 0;;) {
    const std::string header = archive->read(offset, kTarBlock);
    if (header.front() == '\0') break;
    const std::uint64_t size = next.size ? *next.size : member_size(header);
    const SourcePtr content = window(archive, offset + kTarBlock, size);
    offset += kTarBlock * (1 + divide_up(size, kTarBlock));
    const auto record = [&] { return content->read(0, std::min(size, kLongestRecord)); };

    const char type = header[156];
    if (type == 'x') {
      next.add_pax(record());
    } else if (type == 'L' || type == 'K') {
      (type == 'L' ? next.name : next.link) = field(record(), 0, size);
    } else {
      members.add(header, std::exchange(next, {}), content);
    }
  }
  return std::move(members).with_links();
}

}  // namespace ckpt
