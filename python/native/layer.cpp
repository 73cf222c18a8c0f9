// torch.nn.Module takes a fifth of a layer's call to find that it has no hooks, and to look up its tensors.
// This reads the module's dicts. Where one is not as expected, the call goes torch's way.
#include "python/native/layer.h"

#include <algorithm>

#include "python/native/bindings.h"
#include "python/native/tracing.h"

namespace nibblas::python {
namespace {

// The references are never dropped.
struct {
  nb::handle linear, forward, module, call, module_globals;
} known;

template <std::size_t kSize>
struct Literal {
  char text[kSize];
  constexpr Literal(const char (&from)[kSize]) { std::copy_n(from, kSize, text); }
};

template <Literal kName>
nb::handle name() {
  static PyObject* const interned = PyUnicode_InternFromString(kName.text);
  return interned;
}

// Null if it is not there.
template <Literal kKey>
nb::handle item(nb::handle dict) {
  return dict && PyDict_CheckExact(dict.ptr()) ? PyDict_GetItemWithError(dict.ptr(), name<kKey>().ptr())
                                               : nullptr;
}

bool is_empty(nb::handle hooks) {
  return hooks && PyDict_Check(hooks.ptr()) && PyDict_Size(hooks.ptr()) == 0;
}

nb::object state_of(nb::handle layer) {
  PyObject* const state = PyObject_GenericGetDict(layer.ptr(), nullptr);
  if (state == nullptr) throw nb::python_error();
  return nb::steal(state);
}

void find_linear(nb::handle linear) {
  const nb::module_ source = nb::module_::import_("torch.nn.modules.module");
  const auto keep = [](nb::object object) { return object.release(); };
  known = {linear.inc_ref(), keep(linear.attr("forward")), keep(source.attr("Module")),
           keep(nb::getattr(source.attr("Module"), "_wrapped_call_impl", nb::none())),
           keep(source.attr("__dict__"))};
}

}  // namespace

std::optional<LayerParts> parts_of_layer(nb::handle layer) {
  const nb::object state = state_of(layer);
  const nb::handle buffers = item<"_buffers">(state), mode = item<"mode">(state);
  if (!mode) return std::nullopt;
  LayerParts parts{.quantizes = mode.equal(name<"w4a4">()),
                   .input_scale = nb::borrow(item<"input_scale">(buffers)),
                   .codes = nb::borrow(item<"codes">(buffers)),
                   .scales = nb::borrow(item<"scales">(buffers)),
                   .global_scale = nb::borrow(item<"global_scale">(buffers)),
                   .bias = nb::borrow(item<"bias">(item<"_parameters">(state))),
                   .col_scale = nb::borrow(item<"col_scale">(buffers))};
  if (parts.input_scale && parts.codes && parts.scales && parts.global_scale && parts.bias && parts.col_scale)
    return parts;
  return std::nullopt;
}

// Backward hooks do not count, since only a call that no gradient flows through goes the short way.
bool is_bare(nb::handle layer) {
  if (!layer.type().is(known.linear) || is_profiled()) return false;
  const nb::object state = state_of(layer);
  const bool hooked = !is_empty(item<"_forward_hooks">(state)) ||
                      !is_empty(item<"_forward_pre_hooks">(state)) ||
                      !is_empty(item<"_global_forward_hooks">(known.module_globals)) ||
                      !is_empty(item<"_global_forward_pre_hooks">(known.module_globals));
  const bool replaced = item<"forward">(state) || item<"_compiled_call_impl">(state) ||
                        !nb::getattr(known.linear, name<"forward">()).is(known.forward) ||
                        !nb::getattr(known.module, name<"__call__">()).is(known.call);
  return !hooked && !replaced && item<"pre_quant_scale">(item<"_buffers">(state)).is_none();
}

void bind_layer(nb::module_& module) { module.def("find_linear", find_linear); }

}  // namespace nibblas::python
