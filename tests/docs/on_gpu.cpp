// Gives the manual's C++ fragments the names that they use. test_manual.py puts one at a time in examples.h.
#include <cuda_runtime.h>
#include <nibblas/nibblas.h>

#include <vector>

using namespace nibblas;

template <class T>
T* filled(std::size_t count, T value) {
  T* data = nullptr;
  cudaMalloc(&data, count * sizeof value);
  cudaMemcpy(data, std::vector(count, value).data(), count * sizeof value, cudaMemcpyDefault);
  return data;
}

int main() {
  constexpr std::int64_t m = 8, n = 24, k = 64;
  const Fp4View a{filled<std::uint8_t>(m * k / 2, 0x22), filled<std::uint8_t>(512, 0x38), m, k};
  const Fp4View b{filled<std::uint8_t>(n * k / 2, 0x22), filled<std::uint8_t>(512, 0x38), n, k};
  const MutableMatrixView d{filled(m * n, -1.0F), DType::f32, m, n};
  const void* bias = filled<std::uint16_t>(n, 0);
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);

#include "examples.h"

  std::vector<float> result(m * n);
  cudaMemcpy(result.data(), d.data, m * n * sizeof(float), cudaMemcpyDefault);
  return result == std::vector<float>(m * n, k) ? 0 : 1;
}
