// The number formats. Every conversion rounds to nearest, ties to even, and keeps subnormals.
#pragma once

#include <cmath>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "format/host_device.h"
#include "nibblas/views.h"

namespace nibblas {

inline constexpr float kLargestCode = 6;
inline constexpr float kLargestScale = 448;
inline constexpr uint8_t kNanScale = 0x7F;

NIBBLAS_HD uint32_t to_bits(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

NIBBLAS_HD float from_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Drops the low `count` bits of a magnitude.
NIBBLAS_HD constexpr uint32_t shift_rounding(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

NIBBLAS_HD float decode_e2m1(uint32_t code) {
  const float magnitude = 0.5F * static_cast<float>(0xC8643210U >> (code & 7) * 4 & 15);
  return (code & 8) != 0 ? -magnitude : magnitude;
}

// Saturates at 6. The sign bit is set only below zero, so -0 gives 0; so does NaN.
NIBBLAS_HD uint32_t encode_e2m1(float value) {
  const float m = fabsf(value);
  const int index = static_cast<int>(m > 0.25F) + static_cast<int>(m >= 0.75F) + static_cast<int>(m > 1.25F) +
                    static_cast<int>(m >= 1.75F) + static_cast<int>(m > 2.5F) + static_cast<int>(m >= 3.5F) +
                    static_cast<int>(m > 5.0F);
  return index | (value < 0 ? 8 : 0);
}

// A block scale is an e4m3 number whose sign bit is ignored, as SM120's tensor cores ignore it.
NIBBLAS_HD float decode_scale(uint32_t byte) {
  const uint32_t magnitude = byte & 0x7F;
  if (magnitude == kNanScale) return from_bits(0x7FC00000);
  if (magnitude < 8) return static_cast<float>(magnitude) * 0x1p-9F;
  return from_bits((magnitude << 20) + (120U << 23));
}

// Encodes the magnitude, saturating at 448.
NIBBLAS_HD uint8_t encode_scale(float value) {
  if (value != value) return kNanScale;
  const float magnitude = fabsf(value) < kLargestScale ? fabsf(value) : kLargestScale;
  // At 2^14 one ulp is the subnormals' spacing, so the addition does the rounding.
  if (magnitude < 0x1p-6F) return static_cast<uint8_t>(to_bits(magnitude + 0x1p14F));
  return static_cast<uint8_t>(shift_rounding(to_bits(magnitude) - (120U << 23), 20));
}

NIBBLAS_HD float decode_bf16(uint16_t bits) { return from_bits(static_cast<uint32_t>(bits) << 16); }

NIBBLAS_HD uint16_t encode_bf16(float value) {
#ifdef __CUDA_ARCH__
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  return value != value ? 0x7FFF : static_cast<uint16_t>(shift_rounding(to_bits(value), 16));
#endif
}

NIBBLAS_HD float decode_f16(uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t sign = (bits & 0x8000U) << 16;
  if (magnitude < 0x400) return from_bits(sign | to_bits(static_cast<float>(magnitude) * 0x1p-24F));
  return from_bits(sign | ((magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23)));
#endif
}

NIBBLAS_HD uint16_t encode_f16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  if (value != value) return 0x7FFF;
  const uint32_t sign = to_bits(value) >> 16 & 0x8000;
  const float magnitude = fabsf(value) < 0x1p16F ? fabsf(value) : 0x1p16F;
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(sign | to_bits(magnitude + 0.5F));
  return static_cast<uint16_t>(sign | shift_rounding(to_bits(magnitude) - (112U << 23), 13));
#endif
}

NIBBLAS_HD constexpr int size_of(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

NIBBLAS_HD float load_float(const void* data, DType dtype, int64_t index) {
  if (dtype == DType::f32) return static_cast<const float*>(data)[index];
  const uint16_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == DType::bf16 ? decode_bf16(bits) : decode_f16(bits);
}

NIBBLAS_HD void store_float(void* data, DType dtype, int64_t index, float value) {
  if (dtype == DType::f32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] = dtype == DType::bf16 ? encode_bf16(value) : encode_f16(value);
  }
}

}  // namespace nibblas
