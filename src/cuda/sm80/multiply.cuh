// The main loop for a tile of eight rows or more.
#pragma once

#include "cuda/sm80/activations.cuh"
#include "cuda/sm80/steps.cuh"

namespace nibblas::gpu::sm80 {

// sums[h][t][2q + i] is row 8t + 2c + i of D, at the lane's row 2h + q of B.
template <Config C>
struct Accumulator {
  float sums[2][C.tile_m / 8][4];

  NIBBLAS_DEVICE void store(float* to, int pitch) const {
    to += ptx::lane() % 4 * 2 * pitch + ptx::lane() / 4;
#pragma unroll
    for (int i = 0; i < C.tile_m; ++i) {
      const int t = i / 8, h = i / 4 % 2, at = i % 4;
      to[(8 * t + at % 2) * pitch + 16 * h + at / 2 * 8] = sums[h][t][at];
    }
  }
};

// `pairs_of_a(t, w)` gives the eight values of row 8t + g that meet the lane's word w of codes.
template <Config C, DType kType, class PairsOfA>
NIBBLAS_DEVICE void multiply_step(Accumulator<C>& acc, const WeightStep& b, uint32_t selector,
                                  PairsOfA pairs_of_a) {
  // In fp16, pairs 0 and 2 are cut from one register. A lone warp spills unless one MMA takes them both.
  const auto by_mma = [](uint4 v) {
    return C.row_warps == 1 && kType == DType::f16 ? uint4{v.x, v.z, v.y, v.w} : v;
  };
  Pair<kType> scales[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) scales[r] = scale_pair<kType>(word(b.scales, r), selector);
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    uint4 rows[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const Pair<kType> scale = both_halves(scales[r], w / 2);
      rows[r] = by_mma(expand<kType>(word(b.codes[r], w), scale, scale));
    }
#pragma unroll
    for (int t = 0; t < C.tile_m / 8; ++t) {
      const uint4 x = by_mma(pairs_of_a(t, w));
#pragma unroll
      for (int i = 0; i < 4; ++i)
        mma_half<kType>(acc.sums[i % 2][t], i / 2, rows[i % 2 * 2], rows[i % 2 * 2 + 1], x);
    }
  }
}

template <Config C, Input kInput>
NIBBLAS_DEVICE Accumulator<C> multiply(Steps<C, ActivationStream<C, kInput>>& steps, int team,
                                       SharedActivations<C.tile_m> (*copies)[2]) {
  using Activations = ActivationStream<C, kInput>;
  Accumulator<C> acc{};
  const uint32_t selector = ptx::kept(scale_selector(ptx::lane() % 2 * 2));
  const int g = ptx::lane() / 4, c = ptx::lane() % 4;
  steps.for_each([&](const WeightStep& weights, const Activations::Step& x, int turn) {
    if constexpr (Activations::kAlone) {
      multiply_step<C, mma_type(kInput)>(acc, weights, selector,
                                         [&](int, int w) { return x.groups[w].pairs(w / 2); });
    } else {
      auto& copy = copies[team][turn % 2];
      Activations::share(x, copy);
      ptx::barrier_sync(1 + team, C.tile_n());
      multiply_step<C, mma_type(kInput)>(acc, weights, selector,
                                         [&](int t, int w) { return copy.at(8 * t + g, 4 * c + w); });
    }
  });
  return acc;
}

}  // namespace nibblas::gpu::sm80
