// Conversions between floats and NVFP4, and between the two scale layouts.
#include <cstring>

#include "cpu/cpu.h"
#include "cpu/rows.h"
#include "format/recipe.h"

namespace nibblas::cpu {
namespace {

constexpr uint32_t kMagnitudeBits = 0x7FFFFFFF;
constexpr int32_t kInfinityBits = 0x7F800000;

// A thread must have enough elements to repay waking it.
int threads_for(int64_t rows, int64_t cols) { return team_size(0, std::min(rows, rows * cols >> 15)); }

// Magnitudes order as their bits do, with NaN above infinity, and integer maxima vectorize.
int32_t magnitude_bits(float value) { return static_cast<int32_t>(to_bits(value) & kMagnitudeBits); }

uint8_t quantize_block(const std::array<float, kBlock>& values, float global_scale, uint8_t* packed) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, magnitude_bits(value));
  const uint8_t scale = block_scale_for(from_bits(largest), global_scale);
  const float step = block_step(scale, global_scale);
  std::array<uint32_t, kBlock> codes{};
#pragma omp simd
  for (int i = 0; i < kBlock; ++i) codes[i] = code_for(values[i], step);
  for (int i = 0; i < kBlock; i += 2) packed[i / 2] = static_cast<uint8_t>(codes[i] | codes[i + 1] << 4);
  return scale;
}

}  // namespace

float largest_finite(const MatrixView& x) {
  int32_t largest = 0;
#pragma omp parallel for reduction(max : largest) num_threads(threads_for(x.rows, x.cols))
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t col = 0; col < x.cols; ++col) {
      const int32_t bits = magnitude_bits(load_float(x.data, x.dtype, row * x.stride + col));
      largest = std::max(largest, bits & -static_cast<int32_t>(bits < kInfinityBits));
    }
  }
  return from_bits(largest);
}

void quantize(const MatrixView& x, float global_scale, const MutableFp4View& out) {
  std::memset(out.scales, 0, swizzled_scales_size(x.rows, x.cols));
#pragma omp parallel for num_threads(threads_for(x.rows, x.cols))
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t block = 0; block < x.cols / kBlock; ++block) {
      std::array<float, kBlock> values{};
      read_block(x, row, block, values.data());
      out.scales[swizzled_offset(row, block, x.cols)] =
          quantize_block(values, global_scale, out.codes + row * out.stride + block * (kBlock / 2));
    }
  }
}

void dequantize(const Fp4View& x, const MutableMatrixView& out) {
  const float global_scale = value_of(x.global_scale);
  std::array<float, 16> code_values{};
  for (int code = 0; code < 16; ++code) code_values[code] = decode_e2m1(code);
#pragma omp parallel for num_threads(threads_for(x.rows, x.cols))
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t block = 0; block < x.cols / kBlock; ++block) {
      const uint8_t* codes = x.codes + row * x.stride + block * (kBlock / 2);
      const float step = block_step(x.scales[swizzled_offset(row, block, x.cols)], global_scale);
      std::array<float, kBlock> values{};
      for (int i = 0; i < kBlock; i += 2) {
        values[i] = code_values[codes[i / 2] & 15] * step;
        values[i + 1] = code_values[codes[i / 2] >> 4] * step;
      }
      const int64_t first = row * out.stride + block * kBlock;
      for (int i = 0; i < kBlock; ++i) store_float(out.data, out.dtype, first + i, values[i]);
    }
  }
}

void swizzle_scales(const uint8_t* row_major, int64_t rows, int64_t cols, uint8_t* swizzled) {
  const int64_t blocks = cols / kBlock;
  std::memset(swizzled, 0, swizzled_scales_size(rows, cols));
#pragma omp parallel for num_threads(threads_for(rows, blocks))
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t block = 0; block < blocks; ++block) {
      swizzled[swizzled_offset(row, block, cols)] = row_major[row * blocks + block];
    }
  }
}

void unswizzle_scales(const uint8_t* swizzled, int64_t rows, int64_t cols, uint8_t* row_major) {
  const int64_t blocks = cols / kBlock;
#pragma omp parallel for num_threads(threads_for(rows, blocks))
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t block = 0; block < blocks; ++block) {
      row_major[row * blocks + block] = swizzled[swizzled_offset(row, block, cols)];
    }
  }
}

}  // namespace nibblas::cpu
