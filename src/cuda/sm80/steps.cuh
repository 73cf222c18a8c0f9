// A warp's walk along K. Registers are the only buffer, and hold Config::depth steps.
#pragma once

#include "cuda/sm80/config.h"
#include "cuda/sm80/weights.cuh"

namespace nibblas::gpu::sm80 {

// Calls `body(b's step, a's step, turn)` for each of `count` turns, and leaves both streams after the last.
template <Config C, class Activations, class Body>
NIBBLAS_DEVICE void for_each_step(Activations& a, WeightStream& b, int count, Body body) {
  struct Step {
    WeightStep b;
    typename Activations::Step a;
  } steps[C.depth];
  const auto load = [&](Step& step) {
    b.load(step.b), b.skip(C.k_warps);
    a.load(step.a), a.skip(C.k_warps);
  };
#pragma unroll
  for (int i = 0; i < C.depth; ++i) {
    if (i < count) load(steps[i]);
  }
#pragma unroll 1
  for (int done = 0; done < count; done += C.depth) {
#pragma unroll
    for (int i = 0; i < C.depth && (i == 0 || done + i < count); ++i) {
      body(steps[i].b, steps[i].a, done + i);
      if (done + i + C.depth < count) load(steps[i]);
    }
  }
}

// One of the two MMAs for a word of codes from each of two rows. All three operands are in pair order.
template <DType kType>
NIBBLAS_DEVICE void mma_half(float (&sums)[4], int half, uint4 upper, uint4 lower, uint4 x) {
  const int i = 2 * half;
  ptx::mma_m16n8k16<kType>(sums, {word(upper, i), word(lower, i), word(upper, i + 1), word(lower, i + 1)},
                           word(x, i), word(x, i + 1));
}

}  // namespace nibblas::gpu::sm80
