#include <nanobind/stl/string_view.h>

#include "nibblas/error.h"
#include "nibblas/gemm.h"
#include "python/native/bindings.h"
#include "python/native/tensor.h"

namespace nibblas::python {
namespace {

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const bool bad_input = error.kind() == ErrorKind::invalid_argument || error.kind() == ErrorKind::file;
    std::string message = error.what();
    if (constexpr std::string_view kEnds = "groups.ends"; message.starts_with(kEnds))
      message.replace(0, kEnds.size(), "offsets");
    PyErr_SetString(bad_input ? PyExc_ValueError : PyExc_RuntimeError, message.c_str());
  }
}

}  // namespace
}  // namespace nibblas::python

NB_MODULE(_native, module) {
  using namespace nibblas::python;
  find_torch();
  nb::register_exception_translator(translate);
  module.attr("version") = nibblas::version();
  bind_conversions(module);
  bind_direct_op(module);
  bind_layer(module);
  bind_operand(module);
  bind_products(module);
  bind_tracing(module);
  bind_view(module);
  bind_checkpoints(module);
}
