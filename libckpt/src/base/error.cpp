#include "ckpt/error.hpp"

#include <algorithm>
#include <cerrno>

#include "ckpt/text.hpp"

#include "base/fail.hpp"

namespace ckpt {

Error::Error(ErrorKind kind, std::string where, std::string message, Remedies remedies, std::error_code code)
    : std::runtime_error(printable(where.empty() ? message : where + ": " + message)),
      kind_(kind),
      where_(std::move(where)),
      message_(std::move(message)),
      remedies_(std::move(remedies)),
      code_(code) {}

void fail_system(const std::string& where, std::string_view action, std::error_code code) {
  throw Error(code == std::errc::no_such_file_or_directory ? ErrorKind::not_found : ErrorKind::io, where,
              fmt::format("cannot {}: {}", action, code.message()), {}, code);
}

void fail_errno(const std::string& where, std::string_view action) {
  fail_system(where, action, {errno, std::generic_category()});
}

bool is_external(const Error& error) {
  return error.kind() == ErrorKind::not_found || error.kind() == ErrorKind::io ||
         error.kind() == ErrorKind::cancelled;
}

Error with_context(const Error& error, const std::string& file, std::string_view subject) {
  const bool keeps_message = subject.empty() || error.kind() == ErrorKind::cancelled;
  return {error.kind(), error.where().empty() ? file : error.where(),
          keeps_message ? error.message() : fmt::format("{}: {}", subject, error.message()), error.remedies(),
          error.code()};
}

bool has_remedy(const Error& error, Action action) {
  return std::ranges::count(error.remedies(), action, &Remedy::action) > 0;
}

Error with_remedies(const Error& error, Remedies remedies) {
  return {error.kind(), error.where(), error.message(), std::move(remedies), error.code()};
}

std::string describe(const Error& error, std::string_view known_file) {
  return error.where() == known_file ? error.message() : error.what();
}

}  // namespace ckpt
