// Asking torch whether anything watches a call takes Python a tenth of the whole call. This asks its
// libraries.
#include "python/native/tracing.h"

#include <memory>

#include "python/native/bindings.h"

namespace nibblas::python {

bool is_ordinary(nb::handle x) {
  static const struct {
    Symbol<int64_t()> dispatch_modes{"_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv"};
    Symbol<const std::shared_ptr<void>&()> jit_trace{"_ZN5torch3jit6tracer15getTracingStateEv"};
    Symbol<bool()> is_grad_enabled{"aoti_torch_grad_mode_is_enabled"};
    nb::handle is_meta = PyUnicode_InternFromString("is_meta");
    nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  } known;
  const auto& [dispatch_modes, jit_trace, is_grad_enabled, is_meta, requires_grad] = known;
  if (!dispatch_modes || !jit_trace || !is_grad_enabled) return false;
  const auto holds = [&](nb::handle flag) { return nb::getattr(x, flag).is(Py_True); };
  return x.type().is(torch.tensor_type) && dispatch_modes() == 0 && jit_trace() == nullptr &&
         !holds(is_meta) && !(is_grad_enabled() && holds(requires_grad));
}

void bind_tracing(nb::module_& module) { module.def("is_ordinary", is_ordinary, unchecked("x")); }

}  // namespace nibblas::python
