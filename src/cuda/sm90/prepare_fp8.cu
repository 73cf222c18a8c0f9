// The passes of the FP8 mode: one surveys the scales, the next rewrites A and makes B's table.
#include <cuda_fp8.h>

#include "cuda/common/launch.h"
#include "cuda/sm90/fp8.h"
#include "cuda/sm90/spans.cuh"

namespace nibblas::gpu::sm90 {
namespace {

constexpr int kSurveyThreads = 1024;

struct SurveyParams {
  Fp4View operands[2];
  Fp8State* state;
};

// Finds the largest scale of each operand, leaving out padding and NaN. A thread takes a word at a time.
__global__ __launch_bounds__(kSurveyThreads) void survey(const __grid_constant__ SurveyParams p) {
  __shared__ uint32_t of_warp[kSurveyThreads / 32];
  const Fp4View& x = p.operands[blockIdx.x / kSurveyBlocks];
  const uint32_t block = blockIdx.x % kSurveyBlocks, atoms_in_panel = ceil_div(x.cols, kAtomCols);
  const uint32_t atoms = ceil_div(x.rows, kPanelRows) * atoms_in_panel, at = threadIdx.x % kPanelRows;
  ptx::release_next_grid();
  ptx::wait_for_prior_grid();

  uint32_t largest = 0;
#pragma unroll 4
  for (uint32_t atom = block + threadIdx.x / kPanelRows * kSurveyBlocks; atom < atoms;
       atom += kSurveyThreads / kPanelRows * kSurveyBlocks) {
    const uint8_t* bytes = x.scales + uint64_t{atom} * kAtomBytes + 4 * at;
    const uint32_t scales = reinterpret_cast<size_t>(x.scales) % 4 == 0
                                ? *reinterpret_cast<const uint32_t*>(bytes)
                                : bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
    const bool is_row = atom / atoms_in_panel * kPanelRows + at / 4 + at % 4 * 32 < x.rows;
    const int blocks = is_row ? static_cast<int>(x.cols) / kBlock - atom % atoms_in_panel * 4 : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t scale = scales >> 8 * i & 0x7F;
      if (i < blocks && scale != kNanScale) largest = max(largest, scale);
    }
  }
  of_warp[threadIdx.x / 32] = __reduce_max_sync(~0U, largest);
  __syncthreads();
  largest = __reduce_max_sync(~0U, of_warp[ptx::lane()]);
  if (threadIdx.x == 0) p.state->largest_scales[blockIdx.x / kSurveyBlocks][block] = largest;
}

// A whole warp.
NIBBLAS_DEVICE float lift_of(const uint32_t (&largest_scales)[kSurveyBlocks]) {
  const uint4 four = reinterpret_cast<const uint4*>(largest_scales)[ptx::lane()];
  const uint32_t largest = __reduce_max_sync(~0U, max(max(four.x, four.y), max(four.z, four.w)));
  return static_cast<float>(1 << (0x7E - largest) / 8);  // Eight bytes up is twice as large.
}

NIBBLAS_DEVICE uint32_t to_e4m3(float4 values, float factor) {
  return __nv_fp8x4_e4m3(float4{values.x * factor, values.y * factor, values.z * factor, values.w * factor})
      .__x;
}

struct ConvertParams {
  SpanParams spans;
  Fp8State* state;
};

__global__ __launch_bounds__(kSpanThreads) void convert_rows(const __grid_constant__ ConvertParams p) {
  ptx::release_next_grid();
  ptx::wait_for_prior_grid();
  const float lift_of_a = lift_of(p.state->largest_scales[0]);
  convert_span<Input::fp4, 2>(p.spans, [&](const Group<Input::fp4>& group) {
    const uint4 v = group.pairs();
    const auto four = [&](int shift) {
      return to_e4m3({decode_bf16(v.x >> shift), decode_bf16(v.y >> shift), decode_bf16(v.z >> shift),
                      decode_bf16(v.w >> shift)},
                     lift_of_a / kLargestCode);
    };
    return uint4{four(0), four(16), 0, 0};
  });
  if (blockIdx.x != 0) return;

  static_assert(kSpanThreads == 128, "a thread for each entry of the table");
  const float lift_of_b = lift_of(p.state->largest_scales[1]);
  // Conversion saturates, so every entry is finite and padding cannot leak.
  const float factor = decode_scale(min(threadIdx.x, 0x7E)) * lift_of_b / kLargestCode;
  p.state->table_of_b.entries[threadIdx.x] =
      to_e4m3({0, 0.5F, 1, 1.5F}, factor) | uint64_t{to_e4m3({2, 3, 4, 6}, factor)} << 32;
  if (threadIdx.x == 0) {
    p.state->multiplier_of_a = value_of(p.spans.problem.a_fp4.global_scale) *
                               (kLargestCode * kLargestCode / (lift_of_a * lift_of_b));
  }
}

}  // namespace

Problem prepare_fp8(Problem problem, void* workspace, Fp8State* state, Queue queue) {
  launch<survey>(SurveyParams{{problem.a_fp4, problem.b}, state},
                 {.blocks = 2 * kSurveyBlocks, .threads = kSurveyThreads}, queue);
  const ConvertParams p{{problem, workspace}, state};
  launch<convert_rows>(p, {.blocks = p.spans.blocks(), .threads = kSpanThreads}, queue);
  problem.a_float = {workspace, DType::bf16, problem.m, p.spans.padded_k / 2, p.spans.padded_k / 2};
  problem.a_fp4.global_scale = {.address = &state->multiplier_of_a};
  return problem;
}

}  // namespace nibblas::gpu::sm90
