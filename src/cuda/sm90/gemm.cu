// The Hopper kernel: persistent and warp-specialised, with B expanded in registers on its way to wgmma.
//
//   producer of A --TMA--> stages of A ---------------------.
//   producer of B --TMA--> stages of B --expand--> registers +--wgmma--> sums --> D
#include <algorithm>

#include "cuda/common/activations.cuh"
#include "cuda/common/launch.h"
#include "cuda/sm90/epilogue.cuh"
#include "cuda/sm90/load.cuh"
#include "cuda/sm90/multiply_fp8.cuh"

namespace nibblas::gpu::sm90 {

template <Config C, DType kType>
NIBBLAS_DEVICE void consume(const Params& p, Shared<C>& shared, int tiles, int warp) {
  constexpr bool kFp8 = C.feed == Feed::fp8;
  std::conditional_t<kFp8, Fp8Loop<C>, MainLoop<C, kType>> loop(p, shared, warp);
  BoxWriter<C> writer(p, shared, warp);
  for_each_tile<C>(p, tiles, [&](const Tile& tile) {
    Accumulator<C> acc;
    loop.multiply(acc, tile.steps);
    const Tile again = p.grid.with_rows(tile);  // The loop had no registers to spare for its rows.
    const float restore = kFp8 ? 1 : restoring_factor(p.problem.a_is_fp4);
    if (C.teams == 1 && p.store_by_tma) return writer.write(acc, restore, again);
    write_general(p, acc, restore, warp, again);
    ptx::exit();  // There is no next tile. Saying so frees the sums' registers for the write.
  });
  writer.drain();
}

// nvcc cannot name a Config in a kernel's own template arguments, so the kernel takes its index.
template <size_t kIndex>
constexpr Config kConfig = kCompiled[kIndex];

template <size_t kIndex, DType kType>
__global__ __maxnreg__(kConfig<kIndex>.launch_registers()) void gemm(const __grid_constant__ Params p) {
  constexpr Config C = kConfig<kIndex>;
  constexpr int kConsumerWarps = 4 * C.consumers;
  auto& shared = ptx::dynamic_shared<Shared<C>>();
  ptx::release_next_grid();
  const int warp = ptx::warp();
  if (warp == 0) shared.a.init(C.team_warps() * C.blocks(), C.one_ring() ? 2 : 1);
  if (warp == 1 && !C.one_ring()) shared.b.init(C.team_warps());
  if (threadIdx.x == 64) ptx::prefetch_map(p.a);
  if (threadIdx.x == 96) ptx::prefetch_map(p.b);
  if (threadIdx.x == 128 && p.store_by_tma) ptx::prefetch_map(p.d);
  C.paired ? ptx::cluster_sync() : __syncthreads();
  const int tiles = tiles_in_use(p.grid);

  if (warp < kConsumerWarps) {
    ptx::grow_registers<C.consumer_registers()>();
    consume<C, kType>(p, ptx::kept_in_shared(shared), tiles, warp);
  } else {
    ptx::shrink_registers<C.producer_registers()>();
    if (warp == kConsumerWarps && ptx::elect()) load_a(p, shared, tiles);
    if (warp == kConsumerWarps + 1 && ptx::elect()) load_b(p, shared, tiles);
    if (C.feed != Feed::fp8 && warp == kConsumerWarps + 2 && ptx::elect()) prefetch_b<C>(p);
    __syncwarp();
    if (!p.store_by_tma) attend_general_write<C>(p);
  }
}

namespace {

CUtensorMap fp8_map(const Fp4View& x, int box_rows) {
  return tensor_map({x.codes, 1, x.rows, x.cols, x.stride, box_rows, kStepK});
}

template <size_t kIndex, DType kType>
void launch(const Job& job) {
  constexpr Config C = kConfig<kIndex>;
  constexpr int kBlocks = C.blocks();
  static_assert(sizeof(Shared<C>) <= kSharedLimit && C.b_stages() >= 3);

  const Problem& problem = job.problem;
  // TMA is slower to fill a missing row with zeros than to load a real one.
  const int rows_in_stage = C.paired ? C.tile_m : std::min<int64_t>(C.tile_m, problem.m);
  Params p{.a = C.feed == Feed::fp8 ? fp8_map(problem.a_fp4, rows_in_stage / kBlocks)
                                    : floats_map(problem.a_float, rows_in_stage / kBlocks),
           .b = C.feed == Feed::fp8 ? fp8_map(problem.b, C.tile_n)
                                    : codes_map(problem.b, C.tile_n, matrices_of_b(problem)),
           .d = {},
           .problem = problem,
           .grid = job.grid,
           .store_by_tma = C.teams == 1 && job.grid.splits == 1 && problem.d.dtype != DType::f32 &&
                           tma_can_store(problem.d) && problem.epilogue.row_scale.data == nullptr,
           .in_cluster = job.in_cluster,
           .rows_in_stage = rows_in_stage};
  if (p.store_by_tma) p.d = floats_map(problem.d, C.box_rows());
  const int resident = job.sms / kBlocks;
  const int workers = p.store_by_tma ? std::min(job.grid.size(), resident) : job.grid.size();
  gpu::launch<gemm<kIndex, kType>>(p,
                                   {.blocks = workers * kBlocks,
                                    .threads = C.threads(),
                                    .shared_bytes = sizeof(Shared<C>),
                                    .cluster = kBlocks * (job.in_cluster ? int{job.grid.splits} : 1),
                                    .dependent = job.dependent},
                                   job.queue);
}

}  // namespace

void launch(int kernel, const Job& job) {
  with_index<kCompiled.size()>(kernel, [&]<size_t kIndex>() {
    if constexpr (kConfig<kIndex>.feed != Feed::fp8) {
      if (job.problem.a_float.dtype == DType::f16) return launch<kIndex, DType::f16>(job);
    }
    launch<kIndex, DType::bf16>(job);
  });
}

}  // namespace nibblas::gpu::sm90
