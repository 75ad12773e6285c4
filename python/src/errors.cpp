#include "errors.hpp"

#include "advice.hpp"

namespace ckpt::python {
namespace {

const char* class_of(const Error& error) {
  switch (error.kind()) {
    case ErrorKind::not_found: return "NotFoundError";
    case ErrorKind::exists: return "ExistsError";
    case ErrorKind::io:
      return error.code() == std::errc::permission_denied ? "AccessError" : "FileSystemError";
    case ErrorKind::corrupt: return "CorruptError";
    case ErrorKind::unsupported: return "UnsupportedError";
    case ErrorKind::ambiguous: return "AmbiguousError";
    case ErrorKind::bad_request: return "BadRequestError";
    case ErrorKind::cancelled: break;
  }
  return "Error";
}

}  // namespace

nb::object exception_for(const Error& error, std::span<const cli::Argument> arguments) {
  const std::string message =
      cli::with_advice(error.what(), error.remedies(), arguments, cli::Language::python);
  return nb::module_::import_("libckpt._errors")
      .attr(class_of(error))(decoded(message, "backslashreplace"), decoded(error.where()),
                             error.code().value());
}

void set_exception(const Error& error, std::span<const cli::Argument> arguments) {
  const nb::object exception = exception_for(error, arguments);
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

}  // namespace ckpt::python
