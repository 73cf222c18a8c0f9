// Asking torch whether anything watches a call takes Python a tenth of the whole call. This asks its
// libraries.
#include "python/native/tracing.h"

#include <memory>

#include "python/native/bindings.h"
#include "python/native/view.h"

namespace nibblas::python {

bool is_ordinary(nb::handle x) {
  static const struct {
    Symbol<int64_t()> dispatch_modes{"_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv"};
    Symbol<const std::shared_ptr<void>&()> jit_trace{"_ZN5torch3jit6tracer15getTracingStateEv"};
    Symbol<bool()> is_grad_enabled{"aoti_torch_grad_mode_is_enabled"};
    Symbol<int32_t(void* tensor, int32_t* out)> device_type{"aoti_torch_get_device_type"};
    Symbol<int32_t()> meta{"aoti_torch_device_type_meta"};
    nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  } known;
  const auto& [dispatch_modes, jit_trace, is_grad_enabled, device_type, meta, requires_grad] = known;
  if (!dispatch_modes || !jit_trace || !is_grad_enabled || !device_type || !meta) return false;
  if (!x.type().is(torch.tensor_type) || payload_of(x) == nullptr) return false;
  int32_t device = 0;
  return device_type(payload_of(x), &device) == 0 && device != meta() && dispatch_modes() == 0 &&
         jit_trace() == nullptr && !(is_grad_enabled() && nb::getattr(x, requires_grad).is(Py_True));
}

bool is_profiled() {
  static const Symbol<bool()> has_callbacks{"_ZN2at12hasCallbacksEv"};
  return !has_callbacks || has_callbacks();
}

bool has_function_mode() {
  static const Symbol<bool()> is_enabled{"_ZN2at4impl27torch_function_mode_enabledEv"};
  return !is_enabled || is_enabled();
}

void bind_tracing(nb::module_& module) { module.def("is_ordinary", is_ordinary, unchecked("x")); }

}  // namespace nibblas::python
