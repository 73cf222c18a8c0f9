// What the roles of the Hopper kernel share: its parameters, its shared memory and its sequence of tiles.
#pragma once

#include "cuda/common/finish.cuh"
#include "cuda/common/groups.cuh"
#include "cuda/common/operand_stage.cuh"
#include "cuda/common/ring.cuh"
#include "cuda/sm90/config.h"

namespace nibblas::gpu::sm90 {

struct Params {
  CUtensorMap a, b, d;
  Problem problem;
  TileGrid grid;      // Of pairs' tiles, if blocks are paired.
  bool store_by_tma;  // Otherwise a block has one tile, and its sums go through TileSums.
  bool in_cluster;
  int rows_in_stage;  // Of A. The rest of a stage keeps what it held, which reaches only sums that are never
                      // stored.
};

// Rows of 128 bytes under the 128-byte swizzle: 64 or 128 of K in A, or 64 of N in D.
template <int kRows>
struct alignas(1024) Box {
  uint8_t bytes[kRows * 128];
};

template <Config C>
struct Shared {
  struct StageOfA {
    Box<C.tile_m> boxes[C.a_stage_k / C.box_k()];
  };
  using StageOfB = std::conditional_t<C.feed == Feed::fp8, Box<C.tile_n>, OperandStage<C.tile_n>>;
  using RingOfA = Ring<StageOfA, C.a_stages>;
  using RingOfB = Ring<StageOfB, C.b_stages()>;
  using Sums = TileSums<C.teams, C.tile_m, C.tile_n>;

  RingOfB b;
  Box<C.box_rows()> d[C.consumers][2];
  RingOfA a;

  // The cursor that fills or drains B's stages.
  NIBBLAS_DEVICE auto cursor_of_b(uint32_t first = 0) {
    if constexpr (C.one_ring()) {
      return typename RingOfA::Cursor(a, first);
    } else {
      return typename RingOfB::Cursor(b, first);
    }
  }

  // Laid over the boxes of D and the stages of A once they are idle. It must stop short of the ring's
  // barriers: memory that holds a live mbarrier cannot be trusted to keep ordinary stores.
  NIBBLAS_DEVICE Sums& sums() {
    static_assert(sizeof(Sums) <= sizeof d + sizeof a.stages);
    return reinterpret_cast<Sums&>(d);
  }
};

template <Config C>
NIBBLAS_DEVICE int first_tile() {
  return blockIdx.x / C.blocks();
}

template <Config C>
NIBBLAS_DEVICE Work tile_at(const Params& p, int index) {
  Work work = p.grid.at(index);
  work.tile_n = work.tile_n * C.blocks() + blockIdx.x % C.blocks();
  return work;
}

// Waits for the prior kernel too, but only once the first tile has been worked out.
template <Config C, class Body>
NIBBLAS_DEVICE void for_each_tile(const Params& p, int tiles, Body body) {
#pragma unroll 1
  for (int index = first_tile<C>(); index < tiles; index += gridDim.x / C.blocks()) {
    const Work work = tile_at<C>(p, index);
    ptx::wait_for_prior_grid();
    body(p.grid.with_rows(work));
  }
}

NIBBLAS_DEVICE Cluster slices_of(const Params& p) {
  return p.in_cluster ? Cluster{p.grid.splits, p.grid.at(blockIdx.x).slice} : Cluster{1, 0};
}

}  // namespace nibblas::gpu::sm90
