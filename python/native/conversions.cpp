#include <array>

#include "dispatch/arguments.h"
#include "dispatch/bindings.h"
#include "format/scale_layout.h"
#include "python/native/bindings.h"
#include "python/native/call.h"

namespace nibblas::python {
namespace {

nb::object measure_tensor(nb::handle x) {
  Call call("x", x);
  const MatrixView in = call.first_as_floats();
  const Tensor scale = call.first().new_empty("global_scale", {}, Element::f32);
  scale.run([&](gpu::Queue queue) { measure_global_scale_on(queue, in, scale.data<float>()); });
  return scale.object();
}

// Gives the codes, the scales and the global scale, which it measures if that is None.
nb::tuple quantize_tensor(nb::handle x, nb::handle global_scale, nb::handle offsets) {
  Call call("x", x);
  const MatrixView in = call.first_as_floats();
  check_fp4_shape("x", in.rows, in.cols);
  Groups groups = call.groups(offsets);
  Multiplier multiplier = call.multipliers("global_scale", global_scale, groups, groups.a_global_scales);
  std::optional<Tensor> measured;
  if (global_scale.is_none()) {
    measured = call.first().new_empty("global_scale", {}, Element::f32);
    multiplier.address = measured->data<float>();
  }

  const bool grouped = groups.count > 0 && in.rows > 0;
  const int64_t panels = grouped ? in.rows / kPanelRows + groups.count : ceil_div(in.rows, kPanelRows);
  const std::array scales_shape{panels * kPanelRows, panel_bytes(in.cols) / kPanelRows};
  const Tensor codes = call.first().new_empty("codes", call.result_shape(in.cols / 2), Element::u8);
  const Tensor scales = codes.new_empty("scales", scales_shape, Element::u8);
  const MutableFp4View out{codes.data<uint8_t>(), scales.data<uint8_t>(), in.rows, in.cols};
  codes.run([&](gpu::Queue queue) {
    if (measured) measure_global_scale_on(queue, in, measured->data<float>());
    quantize_on(queue, in, multiplier, out, groups.count > 0 ? &groups : nullptr);
  });
  return nb::make_tuple(codes.object(), scales.object(),
                        measured ? nb::handle(measured->object()) : global_scale);
}

nb::object dequantize_tensor(nb::handle codes, nb::handle scales, nb::handle global_scale, nb::handle dtype) {
  Call call("codes", codes);
  Fp4View in = call.first_as_codes();
  in.scales = call.scales("scales", scales, swizzled_scales_size(in.rows, in.cols));
  in.global_scale = call.multiplier("global_scale", global_scale);
  const DType type = float_type("dtype", dtype);
  const Tensor out = call.first().new_empty("out", call.result_shape(in.cols), element_of(type));
  out.run([&](gpu::Queue queue) { dequantize_on(queue, in, {out.data(), type, in.rows, in.cols}); });
  return out.object();
}

}  // namespace

void bind_conversions(nb::module_& module) {
  module.def("measure_global_scale", measure_tensor, unchecked("x"));
  module.def("quantize", quantize_tensor, unchecked("x"), unchecked("global_scale"), unchecked("offsets"));
  module.def("dequantize", dequantize_tensor, unchecked("codes"), unchecked("scales"),
             unchecked("global_scale"), unchecked("dtype"));
}

}  // namespace nibblas::python
