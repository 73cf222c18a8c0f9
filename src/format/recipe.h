// The quantization recipe of NVIDIA Model Optimizer. Its bytes depend on the order of these operations.
#pragma once

#include "format/numbers.h"

namespace nibblas {

// The floor keeps an all-zero tensor's scales, and the multiplier's reciprocal, finite.
NIBBLAS_HD float global_scale_for(float largest_finite) {
  const float scale = largest_finite / (kLargestCode * kLargestScale);
  return scale > 0x1p-126F ? scale : 0x1p-126F;
}

// `largest` is the block's largest magnitude, or NaN if it holds one.
NIBBLAS_HD uint8_t block_scale_for(float largest, float global_scale) {
  const float raw = largest / (kLargestCode * global_scale);
  if (raw == 0) return encode_scale(1);
  return encode_scale(raw < 0x1p-9F ? 0x1p-9F : raw);
}

// What one unit of a code is worth in a block.
NIBBLAS_HD float block_step(uint8_t scale, float global_scale) { return decode_scale(scale) * global_scale; }

NIBBLAS_HD uint32_t code_for(float value, float step) { return encode_e2m1(value / step); }

}  // namespace nibblas
