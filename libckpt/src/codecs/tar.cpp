#include "codecs/tar.hpp"

#include <charconv>
#include <optional>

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
  const std::string digits(trimmed(field(header, 124, 12)));
  std::uint64_t size = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), size, 8).ec != std::errc()) {
    corrupt("a tar header is damaged; copy the file again");
  }
  return size;
}

/// A member of 8 GiB or more has its size in a PAX header before it.
std::optional<std::uint64_t> pax_size(std::string_view records) {
  constexpr std::string_view kKey = " size=";
  const std::size_t found = records.find(kKey);
  if (found == std::string_view::npos) return std::nullopt;
  const std::string_view rest = records.substr(found + kKey.size());
  return parse_number<std::uint64_t>(rest.substr(0, rest.find('\n')));
}

}  // namespace

bool starts_like_tar(std::string_view head) {
  return head.size() >= 262 && head.substr(257).starts_with("ustar");
}

std::map<std::string, SourcePtr> read_tar(const SourcePtr& archive) {
  std::map<std::string, SourcePtr> members;
  std::optional<std::uint64_t> announced_size;
  for (std::uint64_t offset = 0; offset < archive->size();) {
    const std::string header = archive->read(offset, kTarBlock);
    if (header.front() == '\0') break;
    const std::uint64_t size = announced_size ? *announced_size : member_size(header);
    const SourcePtr content = window(archive, offset + kTarBlock, size);
    const char type = header[156];
    announced_size = type == 'x' ? pax_size(content->read(0, size)) : std::nullopt;
    if (type == '0' || type == '\0') members[field(header, 0, 100)] = content;
    offset += kTarBlock * (1 + divide_up(size, kTarBlock));
  }
  return members;
}

}  // namespace ckpt
