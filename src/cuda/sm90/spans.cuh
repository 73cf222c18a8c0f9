// Rewrites A in the lanes' order, a span of one row for each warp.
//
// Within a step, lane c of the GEMM holds k = 32c + 8w + {0..7} as word w of its codes, which expands to a
// few registers. Register i of word w meets the c-th quarter of A's chunk (w, i). So that chunk must hold
// register i of the groups at 32c + 8w, for each c in turn: a transposition among four lanes, which stmatrix
// does.
#pragma once

#include "cuda/common/activations.cuh"
#include "cuda/common/tiles.h"

namespace nibblas::gpu::sm90 {

inline constexpr int kSpanThreads = 128;
inline constexpr int kGroupsInLane = 4;
inline constexpr int kSpan = kGroupsInLane * 32 * 8;

struct SpanParams {
  Problem problem;
  uint8_t* to;
  uint32_t padded_k, spans_in_row;

  SpanParams(const Problem& p, void* workspace)
      : problem(p),
        to(static_cast<uint8_t*>(workspace)),
        padded_k(round_up(p.k, kStepK)),
        spans_in_row(ceil_div(padded_k, kSpan)) {}
  [[nodiscard]] int64_t blocks() const { return ceil_div(problem.m * spans_in_row, kSpanThreads / 32); }
};

// `convert` turns a group into kRegisters registers: 4 of 16-bit values, or 2 of 8-bit ones.
template <Input kInput, int kRegisters, class Convert>
NIBBLAS_DEVICE void convert_span(const SpanParams& p, Convert convert) {
  constexpr int kGroupsAtOnce = 4 / kRegisters, kRounds = kGroupsInLane / kGroupsAtOnce;
  __shared__ uint4 chunks[kSpanThreads / 32][kRounds][32];
  const int lane = ptx::lane(), warp = threadIdx.x / 32;
  const uint32_t span = blockIdx.x * (kSpanThreads / 32) + warp;
  const uint32_t row = span / p.spans_in_row, first_k = span % p.spans_in_row * kSpan;
  ptx::release_next_grid();
  ptx::wait_for_prior_grid();
  if (row >= p.problem.m) return;

  const uint32_t lane_k = first_k + lane / 16 * kStepK + lane % 4 * 32 + lane / 4 % 4 * 8;
  const GroupReader<kInput> reader(p.problem, row, lane_k);
  Group<kInput> groups[kGroupsInLane];
#pragma unroll
  for (int i = 0; i < kGroupsInLane; ++i) {
    if (lane_k + 256 * i < p.problem.k) groups[i] = reader.load(256 * i);
  }
  const auto spread = [](int chunk) { return chunk ^ chunk / 8; };  // Over the banks.
  const int matrix = lane / 8,
            chunk = (matrix / kRegisters * 8 + lane % 8) * kRegisters + matrix % kRegisters;
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    uint4 registers = convert(groups[round * kGroupsAtOnce]);
    if constexpr (kGroupsAtOnce == 2) {
      const uint4 next = convert(groups[2 * round + 1]);
      registers.z = next.x, registers.w = next.y;
    }
    ptx::store_matrices(&chunks[warp][round][spread(chunk)], registers);
  }
  __syncwarp();
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const uint32_t k = first_k + (32 * round + lane) * 8 * kGroupsAtOnce;
    if (k < p.padded_k) {
      *reinterpret_cast<uint4*>(p.to + (uint64_t{row} * p.padded_k + k) * kRegisters / 2) =
          chunks[warp][round][spread(lane)];
    }
  }
}

}  // namespace nibblas::gpu::sm90
