// One step of K of an NVFP4 operand in shared memory, as it lies in global memory: nothing is repacked.
#pragma once

#include "cuda/common/tiles.h"
#include "cuda/ptx/tma.cuh"

namespace nibblas::gpu {

// The scales of one step, in the tile's panel `panel`. Past the last panel it repeats the last: the part of D
// that those rows feed is never stored.
NIBBLAS_DEVICE const uint8_t* scales_of(const Fp4View& x, int first_row, int panel, int step) {
  const uint32_t row = min(first_row + panel * kPanelRows, static_cast<int>(x.rows) - 1);
  const uint32_t atoms_in_panel = ceil_div(static_cast<uint32_t>(x.cols), kAtomCols);
  return x.scales + (uint64_t{row / kPanelRows} * atoms_in_panel + 2 * step) * kAtomBytes;
}

template <int kRows>
struct alignas(1024) OperandStage {
  uint8_t codes[kRows * kRowBytes];  // Under the 64-byte swizzle.
  uint8_t scales[panels_of(kRows)][kPanelStepBytes];

  // One thread. A panel's scales for a step are contiguous, so they need no tensor map.
  NIBBLAS_DEVICE void load_scales(const Fp4View& x, int first_row, int step, int panel_bytes,
                                  uint64_t* arrival) {
#pragma unroll
    for (int panel = 0; panel < panels_of(kRows); ++panel) {
      ptx::load_bytes(scales[panel], scales_of(x, first_row, panel, step), panel_bytes, arrival);
    }
  }
};

}  // namespace nibblas::gpu
