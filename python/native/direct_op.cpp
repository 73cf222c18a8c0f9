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

bool needs_no_dispatch(const nb::tuple& arguments) {
  return !arguments.empty() && is_ordinary(arguments[0]) && !is_profiled() && !has_function_mode() &&
         std::all_of(arguments.begin(), arguments.end(), is_plain);
}

// In CPython's own convention, which hands the arguments on with no copy.
PyObject* call_op(PyObject* kernel_and_dispatch, PyObject* arguments, PyObject* keywords) try {
  const bool positional = keywords == nullptr || PyDict_Size(keywords) == 0;
  if (positional && needs_no_dispatch(nb::borrow<nb::tuple>(arguments))) {
    PyObject* const result = PyObject_Call(PyTuple_GetItem(kernel_and_dispatch, 0), arguments, nullptr);
    const auto raised = [](PyObject* kind) { return PyErr_ExceptionMatches(kind) != 0; };
    if (result != nullptr || !(raised(PyExc_ValueError) || raised(PyExc_TypeError))) return result;
    // The dispatcher raises the same error, unless it knows the tensor: one that vmap has wrapped, say.
    PyErr_Clear();
  }
  return PyObject_Call(PyTuple_GetItem(kernel_and_dispatch, 1), arguments, keywords);
} catch (nb::python_error& error) {
  error.restore();
  return nullptr;
}

nb::object direct_op(nb::handle kernel, nb::handle dispatch) {
  static PyMethodDef method{"call_op", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(call_op)),
                            METH_VARARGS | METH_KEYWORDS, nullptr};
  PyObject* const function = PyCFunction_NewEx(&method, nb::make_tuple(kernel, dispatch).ptr(), nullptr);
  if (function == nullptr) throw nb::python_error();
  return nb::steal(function);
}

}  // namespace

void bind_direct_op(nb::module_& module) { module.def("direct_op", direct_op); }

}  // namespace nibblas::python
