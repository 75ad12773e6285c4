#include "io/store.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ckpt {

Stream Store::stream(const std::string& name) const {
  return [source = file(name), position = std::uint64_t{0}](std::span<std::byte> out) mutable {
    out = out.first(std::min<std::uint64_t>(out.size(), source->size() - position));
    source->read(std::exchange(position, position + out.size()), out);
    return out.size();
  };
}

std::string Store::absolute(const std::string& name) const {
  const std::filesystem::path whole = (std::filesystem::path("/") / name).lexically_normal();
  return whole.has_filename() ? whole : whole.parent_path();
}

void fail_exists(const std::string& name) {
  fail(ErrorKind::exists, name, {{Action::overwrite, "to replace it"}}, "the output exists already");
}

void fail_changed(const std::string& name) {
  fail(ErrorKind::io, name,
       "another program wrote it while the output was being made, so it was not replaced");
}

bool StagedFile::share_blocks(std::uint64_t /*offset*/, Place /*from*/, std::uint64_t /*size*/) {
  bad_request("only a local file can share blocks with its input");
}

}  // namespace ckpt
