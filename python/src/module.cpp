// libckpt._native. python/libckpt/_native.pyi describes it.
#include <exception>

#include <nanobind/stl/string_view.h>

#include "ckpt/version.hpp"

#include "calls.hpp"
#include "errors.hpp"
#include "interruptible.hpp"
#include "node.hpp"
#include "tensors.hpp"

NB_MODULE(_native, module) {  // NOLINT(*): nanobind's macro
  // Other threads may hold lazy tensors until the process ends.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const ckpt::Error& error) {
      ckpt::python::set_exception(error);
    }
  });
  ckpt::python::prepare_for_exit();
  module.attr("version") = ckpt::version();
  ckpt::python::bind_tensors(module);
  ckpt::python::bind_nodes(module);
  ckpt::python::bind_calls(module);
}
