// Asking torch whether anything watches a call takes Python a tenth of the whole call. This asks its
// libraries.
#include <memory>

#include "python/native/bindings.h"
#include "python/native/torch_api.h"

namespace nibblas::python {

void bind_tracing(nb::module_& module) {
  const auto dispatch_modes = find_symbol<int64_t()>("_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv");
  const auto jit_trace =
      find_symbol<const std::shared_ptr<void>&()>("_ZN5torch3jit6tracer15getTracingStateEv");
  const auto is_grad_enabled = find_symbol<bool()>("aoti_torch_grad_mode_is_enabled");
  const bool can_tell = dispatch_modes != nullptr && jit_trace != nullptr && is_grad_enabled != nullptr;

  const nb::handle is_meta = PyUnicode_InternFromString("is_meta");
  const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  const auto is_ordinary = [=](nb::handle x) {
    const auto holds = [&](nb::handle flag) { return nb::getattr(x, flag).is(Py_True); };
    return can_tell && x.type().is(torch.tensor_type) && dispatch_modes() == 0 && jit_trace() == nullptr &&
           !holds(is_meta) && !(is_grad_enabled() && holds(requires_grad));
  };
  module.def("is_ordinary", is_ordinary, unchecked("x"));
}

}  // namespace nibblas::python
