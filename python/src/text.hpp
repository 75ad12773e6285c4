#pragma once

#include <string_view>

#include <nanobind/nanobind.h>

namespace ckpt::python {

namespace nb = nanobind;

/// `errors` is Python's name for what to do with bytes that are not UTF-8. The default suits file names.
[[nodiscard]] inline nb::str decoded(std::string_view utf8, const char* errors = "surrogateescape") {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too
  PyObject* text = PyUnicode_DecodeUTF8(utf8.data(), std::ssize(utf8), errors);
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

}  // namespace ckpt::python
