// A lane's share of B, read straight from the standard layout into registers.
//
// Which rows and which k a lane takes is free, so both are chosen to suit the layout. Lane (g, c) takes rows
// r, r + 32, r + 64 and r + 96 of a panel, whose scales are one 16-byte load, and chunk c of each step.
#pragma once

#include "cuda/common/expand.cuh"
#include "cuda/common/tiles.h"

namespace nibblas::gpu::sm80 {

// A warp's 32 rows are a slot: four slots make a panel. This is row `at` = 8 * quarter + g of a slot.
NIBBLAS_DEVICE int row_in_slot(int slot, int at) {
  return slot / 4 * kPanelRows + slot % 4 * 8 + at / 8 * 32 + at % 8;
}

struct WeightStep {
  uint4 codes[4] = {};
  uint4 scales = {};
};

class WeightStream {
 public:
  NIBBLAS_DEVICE WeightStream(const Fp4View& b, int slot, int first_step) {
    const int g = ptx::lane() / 4, c = ptx::lane() % 4;
    const int k = first_step * kStepK + 32 * c;
    // Rows past the last repeat it. Their part of D is never stored.
    const int last_row = static_cast<int>(b.rows) - 1;
#pragma unroll
    for (int r = 0; r < 4; ++r)
      codes_[r] = b.codes + min(row_in_slot(slot, 8 * r + g), last_row) * b.stride + k / 2;
    scales_ = b.scales + swizzled_offset(min(slot / 4, last_row / kPanelRows) * kPanelRows + slot % 4 * 8 + g,
                                         k / kAtomCols * 4, b.cols);
    k_left_ = static_cast<int>(b.cols) - k;
  }

  NIBBLAS_DEVICE void skip_to_group(const Fp4View& b, int group) {
    const int64_t rows_before = group * b.rows;
#pragma unroll
    for (const uint8_t*& codes : codes_) codes += rows_before * b.stride;
    scales_ += group * ceil_div(b.rows, kPanelRows) * panel_bytes(b.cols);
  }

  // Past K, `step` keeps what it held: any bits expand to finite values, and A is zero there.
  template <int kSteps>
  NIBBLAS_DEVICE void load_and_skip(WeightStep& step) {
    if (k_left_ > 0) {
#pragma unroll
      for (int r = 0; r < 4; ++r) step.codes[r] = ptx::load_streaming(codes_[r]);
      step.scales = ptx::load_streaming(scales_);
    }
#pragma unroll
    for (const uint8_t*& codes : codes_) codes += kSteps * kRowBytes;
    scales_ += kSteps * kPanelStepBytes;
    k_left_ -= kSteps * kStepK;
  }

 private:
  const uint8_t* codes_[4];
  const uint8_t* scales_;
  int k_left_;
};

// Starts the first steps of a block's slots on their way from DRAM while the prior kernel finishes.
template <int kSlots, int kWarps>
NIBBLAS_DEVICE void prefetch_weights(const Fp4View& b, int first_slot, int first_step, int steps) {
  const int k = first_step * kStepK, count = min(steps * kStepK, static_cast<int>(b.cols) - k);
  if (count <= 0) return;
  // A warp issues its lanes' prefetches one by one, so the rows are dealt to warps first.
  const int at = ptx::lane() * kWarps + threadIdx.x / 32, slot = first_slot + at / 32;
  const int row = row_in_slot(slot, at % 32);
  if (at >= 32 * kSlots || row >= b.rows) return;
  if (row % kPanelRows == 0) {
    ptx::prefetch_to_l2(b.scales + swizzled_offset(row, k / kBlock, b.cols),
                        ceil_div(count, kAtomCols) * kAtomBytes);
  }
  ptx::prefetch_to_l2(b.codes + row * b.stride + k / 2, round_up(count / 2, 16));
}

}  // namespace nibblas::gpu::sm80
