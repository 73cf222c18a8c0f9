#include "nibblas/quantize.h"

#include <cmath>

#include "core/fail.h"
#include "cpu/cpu.h"
#include "cuda/quantize/quantize.h"
#include "dispatch/arguments.h"
#include "format/recipe.h"

namespace nibblas {
namespace {

template <class In, class Out>
void check_same_shape(const In& x, const Out& out) {
  require(out.rows == x.rows && out.cols == x.cols, "out has shape [", out.rows, ", ", out.cols,
          "], but x has [", x.rows, ", ", x.cols, "]");
}

int device_of_scales(const uint8_t* row_major, const uint8_t* swizzled, int64_t rows, int64_t cols) {
  check_fp4_shape("the matrix", rows, cols);
  if (rows == 0 || cols == 0) return kHost;
  require(row_major != nullptr, "row_major is null");
  require(swizzled != nullptr, "swizzled is null");
  require(row_major != swizzled, "row_major and swizzled are the same memory");
  Residence residence;
  residence.add("row_major", row_major);
  residence.add("swizzled", swizzled);
  return residence.device();
}

}  // namespace

void measure_global_scale(const MatrixView& x, float* global_scale, Stream stream) {
  const MatrixView in = checked("x", x);
  require(global_scale != nullptr, "global_scale is null");
  check_multiplier("global_scale", {.address = global_scale});
  Residence residence;
  residence.add("x.data", in.data);
  residence.add("global_scale", global_scale);
  if (residence.device() == kHost) {
    *global_scale = global_scale_for(cpu::largest_finite(in));
  } else {
    gpu::measure_global_scale(in, global_scale, {residence.device(), stream});
  }
}

void quantize(const MatrixView& x, Multiplier global_scale, const MutableFp4View& out, Stream stream) {
  const MatrixView in = checked("x", x);
  check_fp4_shape("x", in.rows, in.cols);
  check_same_shape(in, out);
  const MutableFp4View to = checked("out", out);
  check_multiplier("global_scale", global_scale);
  Residence residence;
  residence.add("x.data", in.data);
  residence.add("global_scale", global_scale.address);
  residence.add("out.codes", to.codes);
  residence.add("out.scales", to.scales);
  if (residence.device() == kHost || global_scale.address == nullptr) {
    const float value = value_of(global_scale);
    require(value > 0 && std::isfinite(value), "global_scale is ", value, "; it must be positive and finite");
  }
  if (in.rows == 0 || in.cols == 0) return;
  if (residence.device() == kHost) {
    cpu::quantize(in, value_of(global_scale), to);
  } else {
    gpu::quantize(in, global_scale, to, {residence.device(), stream});
  }
}

void dequantize(const Fp4View& x, const MutableMatrixView& out, Stream stream) {
  const Fp4View in = checked("x", x);
  const MutableMatrixView to = checked("out", out);
  check_same_shape(in, to);
  Residence residence;
  residence.add("x.codes", in.codes);
  residence.add("x.scales", in.scales);
  residence.add("x.global_scale", in.global_scale.address);
  residence.add("out.data", to.data);
  if (in.rows == 0 || in.cols == 0) return;
  if (residence.device() == kHost) {
    cpu::dequantize(in, to);
  } else {
    gpu::dequantize(in, to, {residence.device(), stream});
  }
}

void swizzle_scales(const uint8_t* row_major, int64_t rows, int64_t cols, uint8_t* swizzled, Stream stream) {
  const int device = device_of_scales(row_major, swizzled, rows, cols);
  if (device == kHost) {
    cpu::swizzle_scales(row_major, rows, cols, swizzled);
  } else {
    gpu::swizzle_scales(row_major, rows, cols, swizzled, {device, stream});
  }
}

void unswizzle_scales(const uint8_t* swizzled, int64_t rows, int64_t cols, uint8_t* row_major,
                      Stream stream) {
  const int device = device_of_scales(row_major, swizzled, rows, cols);
  if (device == kHost) {
    cpu::unswizzle_scales(swizzled, rows, cols, row_major);
  } else {
    gpu::unswizzle_scales(swizzled, rows, cols, row_major, {device, stream});
  }
}

}  // namespace nibblas
