#include <array>

#include "dispatch/arguments.h"
#include "format/scale_layout.h"
#include "nibblas/quantize.h"
#include "python/native/bindings.h"
#include "python/native/call.h"

namespace nibblas::python {
namespace {

nb::object measure_tensor(nb::handle x) {
  Call call("x", x);
  const MatrixView in = call.first_as_floats();
  const Tensor scale = call.first().new_empty("global_scale", {}, Element::f32);
  const Stream stream = scale.stream();
  {
    const nb::gil_scoped_release released;
    measure_global_scale(in, scale.data<float>(), stream);
  }
  return scale.object();
}

nb::tuple quantize_tensor(nb::handle x, nb::handle global_scale, nb::handle offsets) {
  Call call("x", x);
  const MatrixView in = call.first_as_floats();
  check_fp4_shape("x", in.rows, in.cols);
  Groups groups = call.groups(offsets);
  const Multiplier multiplier =
      call.multipliers("global_scale", global_scale, groups, groups.a_global_scales);

  const bool grouped = groups.count > 0 && in.rows > 0;
  const int64_t panels = grouped ? in.rows / kPanelRows + groups.count : ceil_div(in.rows, kPanelRows);
  const std::array scales_shape{panels * kPanelRows, panel_bytes(in.cols) / kPanelRows};
  const Tensor codes = call.first().new_empty("codes", call.result_shape(in.cols / 2), Element::u8);
  const Tensor scales = codes.new_empty("scales", scales_shape, Element::u8);
  const MutableFp4View out{codes.data<uint8_t>(), scales.data<uint8_t>(), in.rows, in.cols};
  const Stream stream = codes.stream();
  {
    const nb::gil_scoped_release released;
    groups.count > 0 ? grouped_quantize(in, multiplier, out, groups, stream)
                     : quantize(in, multiplier, out, stream);
  }
  return nb::make_tuple(codes.object(), scales.object());
}

nb::object dequantize_tensor(nb::handle codes, nb::handle scales, nb::handle global_scale, nb::handle dtype) {
  Call call("codes", codes);
  Fp4View in = call.first_as_codes();
  in.scales = call.scales("scales", scales, swizzled_scales_size(in.rows, in.cols));
  in.global_scale = call.multiplier("global_scale", global_scale);
  const DType type = float_type("dtype", dtype);
  const Tensor out = call.first().new_empty("out", call.result_shape(in.cols), element_of(type));
  const Stream stream = out.stream();
  {
    const nb::gil_scoped_release released;
    dequantize(in, {out.data(), type, in.rows, in.cols}, stream);
  }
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
