// The instructions that SM120 has and Hopper lacks. A build for Hopper gets a model of each instead.
#pragma once

#include "cuda/ptx/tma.cuh"

#if __CUDA_ARCH__ == 900
#include "cuda/ptx/sm120_model.cuh"
#else

namespace nibblas::ptx {

// c += (16x64 codes * their scales) * (8x64 codes * their scales)^T. A scale word holds one row's four
// scales: row g + 8h of A takes the word of lane 4g + h, and row g of B that of lane 4g + kLaneOfB.
template <int kLaneOfB>
NIBBLAS_DEVICE void mma_block_scaled(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1, uint32_t a_scales,
                                     uint32_t b_scales) {
  asm volatile(
      "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {0, 0}, %11, {0, %12};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1), "r"(a_scales), "r"(b_scales),
        "n"(kLaneOfB));
}

// Cluster launch control. Only the model needs a ledger: real hardware never starts a cancelled block.
NIBBLAS_DEVICE bool block_was_cancelled(uint32_t* /*ledger*/) { return false; }

// Asks to take over a block that has not started. The 16-byte answer completes on the barrier.
NIBBLAS_DEVICE void try_cancel(uint4* answer, uint64_t* barrier, uint32_t* /*ledger*/) {
  ::cuda::ptx::clusterlaunchcontrol_try_cancel(answer, barrier);
}

// The index of the block that was taken over, or -1 for a refusal.
NIBBLAS_DEVICE int cancelled_block(uint4 answer) {
  if (!::cuda::ptx::clusterlaunchcontrol_query_cancel_is_canceled(answer)) return -1;
  return ::cuda::ptx::clusterlaunchcontrol_query_cancel_get_first_ctaid_x<int>(answer);
}

}  // namespace nibblas::ptx

#endif
