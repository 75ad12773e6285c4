#include "ckpt/sums.hpp"

#include <algorithm>
#include <cctype>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "codecs/sha256.hpp"
#include "exec/executor.hpp"
#include "io/locations.hpp"
#include "ops/sums.hpp"

namespace ckpt {
namespace {

constexpr std::size_t kDigestLength = 64;

std::optional<std::string> unescaped(std::string_view name) {
  std::string plain;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (name[at] != '\\') {
      plain += name[at];
      continue;
    }
    const std::size_t which =
        ++at < name.size() ? std::string_view("\\nr").find(name[at]) : std::string::npos;
    if (which == std::string::npos) return std::nullopt;
    plain += "\\\n\r"[which];
  }
  return plain;
}

/// `SHA256 (name) = digest`, which openssl writes without the first two spaces.
std::optional<FileSum> split_tagged(std::string_view line) {
  const std::size_t open = line.find('(');
  const std::size_t close = line.rfind(')');
  if (open == std::string_view::npos || close == std::string_view::npos || close < open) return std::nullopt;
  const std::string_view tag = trimmed(line.substr(0, open));
  const std::string_view rest = trimmed(line.substr(close + 1));
  if ((tag != "SHA256" && tag != "SHA2-256") || !rest.starts_with('=')) return std::nullopt;
  return FileSum{std::string(trimmed(rest.substr(1))), std::string(line.substr(open + 1, close - open - 1))};
}

/// `digest  name` or `digest *name`; BSD's `-r` has one space.
std::optional<FileSum> split_plain(std::string_view line) {
  if (line.find_first_of(" \t") != kDigestLength) return std::nullopt;
  std::string_view name = line.substr(kDigestLength + 1);
  if (name.starts_with(' ') || name.starts_with('*')) name.remove_prefix(1);
  return FileSum{std::string(line.substr(0, kDigestLength)), std::string(name)};
}

std::optional<FileSum> parse_line(std::string_view line) {
  const bool escaped = line.starts_with('\\');
  if (escaped) line.remove_prefix(1);
  std::optional<FileSum> sum = line.starts_with("SHA") ? split_tagged(line) : split_plain(line);
  if (!sum || sum->digest.size() != kDigestLength) return std::nullopt;
  for (char& digit : sum->digest) {
    if (std::isxdigit(static_cast<unsigned char>(digit)) == 0) return std::nullopt;
    digit = static_cast<char>(std::tolower(digit));
  }
  if (escaped) sum->name = unescaped(sum->name).value_or("");
  return sum->name.empty() || sum->name.find('\0') != std::string::npos ? std::nullopt : sum;
}

}  // namespace

std::string sha256_of_stream(const Stream& input, const RunOptions& run) {
  Executor executor(run);
  Sha256 sha;
  Buffer buffer;
  const std::span<std::byte> block = buffer.take(kBlockSize);
  for (std::size_t count = kBlockSize; count == kBlockSize;) {
    count = input(block);
    sha.add(block.first(count));
    executor.advance(count);
    executor.throw_if_cancelled();
  }
  return hex(sha.finish());
}

std::string sha256_of_file(const Location& location, const RunOptions& run) {
  // The files of /proc and /sys do not have the size that they claim, and a small file gains nothing from
  // threads.
  if (const auto entry = entry_at(location);
      entry && entry->kind == StoreEntry::Kind::file && entry->size > kBlockSize) {
    Executor executor(run);
    return hex(sha256_of(*file_at(location), executor));
  }
  return sha256_of_stream(location.store()->stream(location.name()), run);
}

std::string sum_line(const FileSum& sum) {
  std::string name;
  for (const char letter : sum.name) {
    switch (letter) {
      case '\\': name += "\\\\"; break;
      case '\n': name += "\\n"; break;
      case '\r': name += "\\r"; break;
      default: name += letter;
    }
  }
  return (name == sum.name ? "" : "\\") + sum.digest + "  " + name + '\n';
}

SumList parse_sums(std::string_view text) {
  text = without_bom(text);
  SumList list;
  for (std::size_t number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (line.empty() || line.starts_with('#')) continue;
    if (std::optional<FileSum> sum = parse_line(line)) {
      list.sums.push_back(std::move(*sum));
    } else {
      list.malformed_lines.push_back(number);
    }
  }
  return list;
}

std::optional<std::string> digest_in_name(std::string_view file_name) {
  // torch.hub takes the first match of -([a-f0-9]*)\. and an empty one checks nothing.
  for (std::size_t dash = file_name.find('-'); dash != std::string_view::npos;
       dash = file_name.find('-', dash + 1)) {
    const std::size_t end = file_name.find_first_not_of("0123456789abcdef", dash + 1);
    if (end == std::string_view::npos || file_name[end] != '.') continue;
    if (end == dash + 1) return std::nullopt;
    return std::string(file_name.substr(dash + 1, end - dash - 1));
  }
  return std::nullopt;
}

}  // namespace ckpt
