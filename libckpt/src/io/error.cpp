#include "ckpt/error.hpp"

#include <cerrno>
#include <system_error>

#include "ckpt/text.hpp"

#include "io/fail.hpp"

namespace ckpt {

Error::Error(ErrorKind kind, std::string where, std::string message)
    : std::runtime_error(printable(where.empty() ? message : where + ": " + message)),
      kind_(kind),
      where_(std::move(where)),
      message_(std::move(message)) {}

void fail_errno(const std::string& where, std::string_view action) {
  const std::error_code code(errno, std::generic_category());
  fail(ErrorKind::io, where, "cannot {}: {}", action, code.message());
}

}  // namespace ckpt
