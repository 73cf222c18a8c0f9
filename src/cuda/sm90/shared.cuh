// What the roles of the Hopper kernel share: its parameters, its shared memory and its sequence of tiles.
#pragma once

#include "cuda/common/finish.cuh"
#include "cuda/common/operand_stage.cuh"
#include "cuda/common/ring.cuh"
#include "cuda/sm90/config.h"

namespace nibblas::gpu::sm90 {

struct Params {
  CUtensorMap a, b, d;
  Problem problem;
  TileGrid grid;      // Of pairs' tiles, if blocks are paired.
  bool store_by_tma;  // Otherwise a block has one tile, and its sums go through TileSums.
  int prefetch_steps;
};

// Rows of 128 bytes under the 128-byte swizzle: 64 of K in A, or 64 of N in D.
template <int kRows>
struct alignas(1024) Box {
  uint8_t bytes[kRows * 128];
};

template <Config C>
struct Shared {
  struct StageOfA {
    Box<C.tile_m> boxes[C.a_stage_k / 64];
  };
  using RingOfA = Ring<StageOfA, C.a_stages>;
  using RingOfB = Ring<OperandStage<C.tile_n>, C.b_stages()>;
  using Sums = TileSums<1, C.tile_m, C.tile_n>;  // Laid over the rings once they are idle.

  RingOfA a;
  RingOfB b;
  Box<C.box_rows()> d[C.consumers][2];
};

template <Config C, class Body>
NIBBLAS_DEVICE void for_each_tile(const Params& p, Body body) {
  constexpr int kBlocks = C.paired ? 2 : 1;
#pragma unroll 1
  for (int index = blockIdx.x / kBlocks; index < p.grid.size(); index += gridDim.x / kBlocks) {
    Work work = p.grid.at(index);
    work.tile_n = work.tile_n * kBlocks + blockIdx.x % kBlocks;
    body(work);
  }
}

NIBBLAS_DEVICE Cluster slices_of(const Params& p) {
  return {p.grid.splits, static_cast<int>(blockIdx.x % p.grid.splits)};
}

}  // namespace nibblas::gpu::sm90
