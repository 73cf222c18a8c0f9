// The formats, written from their definitions and sharing no code with the library.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "nibblas/views.h"

namespace nibblas::oracle {

struct Format {
  int exponent_bits, fraction_bits;

  [[nodiscard]] int sign_bit() const { return 1 << (exponent_bits + fraction_bits); }

  // As if no code were infinity or NaN.
  [[nodiscard]] double finite_value(std::uint32_t code) const {
    const int fraction = static_cast<int>(code % (1U << fraction_bits));
    const int exponent = static_cast<int>(code >> fraction_bits) % (1 << exponent_bits);
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const double magnitude =
        exponent == 0 ? std::ldexp(fraction, 1 - bias - fraction_bits)
                      : std::ldexp((1 << fraction_bits) + fraction, exponent - bias - fraction_bits);
    return (code & sign_bit()) != 0 ? -magnitude : magnitude;
  }

  [[nodiscard]] double ieee_value(std::uint32_t code) const {
    const std::uint32_t infinity = ((1U << exponent_bits) - 1) << fraction_bits;
    if ((code & infinity) != infinity) return finite_value(code);
    return code % (1U << fraction_bits) != 0 ? NAN : finite_value(code) * INFINITY;
  }
};

inline constexpr Format kE2m1{2, 1}, kE4m3{4, 3}, kF16{5, 10}, kBf16{8, 7};

inline double scale_value(int byte) { return byte % 128 == 127 ? NAN : kE4m3.finite_value(byte % 128); }

inline std::int64_t scale_index(std::int64_t row, std::int64_t block, std::int64_t cols) {
  return 512 * (row / 128 * ((cols / 16 + 3) / 4) + block / 4) + 16 * (row % 32) + 4 * (row % 128 / 32) +
         block % 4;
}

inline double element(const void* data, DType dtype, std::int64_t index) {
  if (dtype == DType::f32) return static_cast<const float*>(data)[index];
  return (dtype == DType::f16 ? kF16 : kBf16).ieee_value(static_cast<const std::uint16_t*>(data)[index]);
}

// An NVFP4 matrix that ends where its allocation does. Its padding starts as NaN.
struct Fp4Matrix {
  Fp4Matrix(std::int64_t rows, std::int64_t cols, std::int64_t gap = 0)
      : rows(rows),
        cols(cols),
        stride(cols / 2 + gap),
        codes(rows * stride, 0xEE),
        scales(swizzled_scales_size(rows, cols), 0x7F) {}

  std::uint8_t& scale(std::int64_t row, std::int64_t block) { return scales[scale_index(row, block, cols)]; }

  [[nodiscard]] int code(std::int64_t row, std::int64_t col) const {
    return codes[gap() + row * stride + col / 2] >> col % 2 * 4 & 15;
  }

  // Without the global scale.
  [[nodiscard]] double value(std::int64_t row, std::int64_t col) const {
    return kE2m1.finite_value(code(row, col)) * scale_value(scales[scale_index(row, col / 16, cols)]);
  }

  [[nodiscard]] Fp4View view(float global_scale = 1) const {
    return {codes.data() + gap(), scales.data(), rows, cols, {global_scale}, stride};
  }

  MutableFp4View room() { return {codes.data() + gap(), scales.data(), rows, cols, stride}; }

  // Bytes before each row.
  [[nodiscard]] std::int64_t gap() const { return stride - cols / 2; }

  std::int64_t rows, cols, stride;
  std::vector<std::uint8_t> codes, scales;
};

}  // namespace nibblas::oracle
