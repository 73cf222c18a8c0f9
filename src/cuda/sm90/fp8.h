// The opt-in mode that re-rounds both operands to e4m3, for wgmma at twice the rate.
//
// A value becomes code * scale * lift / 6. Dividing by 6 and not 8 keeps codes 1.5, 3 and 6 exact, and one of
// them is nearly always a block's largest. `lift` is the power of two that brings the operand's largest scale
// closest to 448, so that small blocks do not underflow.
#pragma once

#include "cuda/common/job.h"

namespace nibblas::gpu::sm90 {

// Hopper adds FP8 products with about 14 bits, so the sums move to fp32 registers after this many steps.
inline constexpr int kStepsBetweenPromotions = 4;

inline constexpr int kSurveyBlocks = 128;

// For each byte of scale, the e4m3 values of the eight magnitudes.
struct alignas(16) Fp8Table {
  uint64_t entries[128];
};

// The part of the workspace that the mode's passes hand on to each other.
struct Fp8State {
  Fp8Table table_of_b;
  uint32_t largest_scales[2][kSurveyBlocks];  // Of A and of B, as each block of the survey found them.
  float multiplier_of_a;                      // A's global scale, with both sixes and both lifts undone.
};

constexpr int64_t fp8_row_bytes(int64_t k) { return round_up(k, kStepK); }

// Writes an NVFP4 A to `workspace` as e4m3 in the lanes' order, fills `state`, and returns the problem that
// the kernel is to solve. Its A is described as half as many 16-bit columns.
Problem prepare_fp8(Problem problem, void* workspace, Fp8State* state, Queue queue);

}  // namespace nibblas::gpu::sm90
