// Compiled code calls ops, and torch's dispatcher takes half as long as their kernels' own host code. It has
// nothing to decide for plain tensors that nothing watches.
#include <algorithm>

#include "python/native/bindings.h"
#include "python/native/tracing.h"
#include "python/native/view.h"

namespace nibblas::python {
namespace {

bool is_plain(nb::handle argument) {
  return argument.is_none() || argument.type().is(torch.tensor_type) ||
         argument.type().is(torch.parameter_type) || argument.type().is(torch.dtypes.front().type());
}

// Null if the dispatcher must take the call.
nb::object try_kernel(nb::handle kernel, const nb::args& arguments) {
  if (arguments.empty() || !is_ordinary(arguments[0]) || is_profiled() || has_function_mode()) return {};
  if (!std::all_of(arguments.begin(), arguments.end(), is_plain)) return {};
  if (PyObject* const result = PyObject_Call(kernel.ptr(), arguments.ptr(), nullptr))
    return nb::steal(result);
  // The dispatcher raises the same error, unless it knows the tensor: one that vmap has wrapped, say.
  if (!PyErr_ExceptionMatches(PyExc_ValueError) && !PyErr_ExceptionMatches(PyExc_TypeError))
    throw nb::python_error();
  PyErr_Clear();
  return {};
}

nb::object call_op(nb::handle kernel, nb::handle dispatch, const nb::args& arguments,
                   const nb::kwargs& keywords) {
  nb::object result = keywords.empty() ? try_kernel(kernel, arguments) : nb::object();
  return result ? result : dispatch(*arguments, **keywords);
}

}  // namespace

void bind_direct_op(nb::module_& module) { module.def("call_op", call_op); }

}  // namespace nibblas::python
