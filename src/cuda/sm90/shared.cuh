// What the roles of the Hopper kernel share: its parameters, its shared memory and its sequence of tiles.
#pragma once

#include "cuda/device/activations.cuh"
#include "cuda/device/groups.cuh"
#include "cuda/device/operand_stage.cuh"
#include "cuda/device/ring.cuh"
#include "cuda/epilogue/tile_writer.cuh"
#include "cuda/job.h"
#include "plan/configs/sm90.h"

namespace nibblas::gpu::sm90 {

// For each byte of scale, the eight magnitudes of a code in e4m3: as they are, and lifted.
struct alignas(1024) E4m3Tables {
  uint2 entries[2][256];
};

// Constants that the compiler must not see, or it would turn a multiplication into slower shifts.
struct SignConstants {
  uint32_t forties = 0x40404040, minus_two = -2U;
};

struct Params {
  CUtensorMap a, b, d;
  BlockScales a_scales, b_scales;  // A's have no data unless it is NVFP4.
  float restore;                   // A factor that the sums lack.
  TileGrid grid;                   // Of pairs' tiles, if blocks are paired.
  bool store_by_tma;               // Otherwise a block has one tile, and its sums go through TileSums.
  int rows_in_stage;  // Of A. The rest of a stage keeps what it held, which reaches only sums that are never
                      // stored.
  HandOverRoom handed;
  const float* row_scales;  // Of an e4m3 A.
  SignConstants signs;
};

// Rows of 128 bytes in the 128-byte bank pattern: 64 or 128 of K in A, or 64 of N in D.
template <int kRows>
struct alignas(1024) Box {
  uint8_t bytes[kRows * 128];
};

template <Config C>
struct Shared {
  union StageOfA {
    uint8_t boxes[C.a_stage_bytes()];
    OperandStage<16> fp4;  // If the consumers expand it.
  };
  static_assert(sizeof(StageOfA) == C.a_stage_bytes());
  using StageOfB = OperandStage<C.tile_n>;
  using RingOfA = Ring<StageOfA, C.a_stages>;
  using RingOfB = Ring<StageOfB, C.b_stages()>;
  using Sums = TileSums<C.teams, C.tile_m, C.tile_n, 128 * C.consumers>;

  struct ForW4a8 {
    E4m3Tables tables;
    uint4 parked[C.parked_eights() * 128 * C.consumers];  // See CarriedSums.
  };
  struct TablesOnly {
    E4m3Tables tables;
  };
  struct Nothing {};

  [[no_unique_address]] std::conditional_t<C.feed != Feed::e4m3, Nothing,
                                           std::conditional_t<(C.parked_eights() > 0), ForW4a8, TablesOnly>>
      w4a8;
  RingOfB b;
  // On the way to D: each consumer's buffers or, as teams never store by TMA, an inbox.
  std::conditional_t<C.teams == 1, Box<C.buffer_rows()>[C.consumers][C.buffers()], typename Sums::Inbox> out;
  RingOfA a;

  // Laid over stages once they are idle. It must stop short of the rings' barriers: memory that holds a live
  // mbarrier cannot be trusted to keep ordinary stores.
  NIBBLAS_DEVICE Sums& sums() {
    static_assert(sizeof(Sums) <= (C.teams > 1 ? sizeof b.stages : sizeof out + sizeof a.stages));
    return C.teams > 1 ? reinterpret_cast<Sums&>(b.stages) : reinterpret_cast<Sums&>(out);
  }
};

// A block's tiles. Teams have only one.
template <Config C>
class Tiles {
  Walk walk_;

 public:
  // Every thread calls this. A grouped GEMM waits here for the prior kernel, to learn its rows.
  NIBBLAS_DEVICE explicit Tiles(const TileGrid& grid)
      : first(own(C.can_stream() ? walk_.start(grid, worker()) : grid.at(worker()))),
        grid_(grid),
        count_(tiles_in_use(grid) - (C.can_stream() ? grid.stream.tiles : 0)) {}

  template <class Body>
  NIBBLAS_DEVICE void for_each(Body body) const {
    const int workers = gridDim.x / C.blocks();
    Work work = first;
    if constexpr (C.can_stream()) {
#pragma unroll 1
      for (Walk walk = walk_; walk.goes_on(count_);
           work = own(walk.next(grid_, work.steps, worker(), workers)))
        body(grid_.with_rows(work));
    } else {
#pragma unroll 1
      for (int index = worker(); index < count_; work = own(grid_.at(index += workers))) {
        body(grid_.with_rows(work));
        if (C.teams > 1) return;
      }
    }
  }

  const Work first;

 private:
  static NIBBLAS_DEVICE int worker() { return blockIdx.x / C.blocks(); }

  // This block's half of a pair's work.
  static NIBBLAS_DEVICE Work own(Work work) {
    work.tile_n = work.tile_n * C.blocks() + blockIdx.x % C.blocks();
    return work;
  }

  const TileGrid& grid_;
  int count_;
};

}  // namespace nibblas::gpu::sm90
