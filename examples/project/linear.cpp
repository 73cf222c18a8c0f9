// A linear layer on the host, with its weight in NVFP4.
#include <nibblas/nibblas.h>

#include <iostream>
#include <vector>

int main() {
  using namespace nibblas;
  constexpr std::int64_t kInputs = 32, kOutputs = 3;
  const std::vector<float> x(kInputs, 1.0F), bias{0.5F, 0.25F, 0.125F};
  std::vector<float> w;
  for (const float value : {1.0F, -2.0F, 4.0F}) w.insert(w.end(), kInputs, value);

  const MatrixView weight{w.data(), DType::f32, kOutputs, kInputs};
  std::vector<std::uint8_t> codes(kOutputs * kInputs / 2), scales(swizzled_scales_size(kOutputs, kInputs));
  Fp4View b{codes.data(), scales.data(), kOutputs, kInputs};
  measure_global_scale(weight, &b.global_scale.value);
  quantize(weight, b.global_scale, {codes.data(), scales.data(), kOutputs, kInputs});

  std::vector<float> y(kOutputs);
  const MutableMatrixView d{y.data(), DType::f32, 1, kOutputs};
  const Kernel ran =
      gemm(MatrixView{x.data(), DType::f32, 1, kInputs}, b, d, {.bias = {bias.data(), DType::f32, kOutputs}});
  std::cout << name(ran.backend) << ": " << y[0] << ' ' << y[1] << ' ' << y[2] << '\n';

  try {
    gemm(MatrixView{x.data(), DType::f32, 1, kInputs / 2}, b, d);
  } catch (const Error& error) {
    std::cout << "refused: " << error.what() << '\n';
  }
}
