// The Hopper kernel: persistent and warp-specialised, with B expanded in registers on its way to the MMA.
//
//   producers --TMA--> stages of A ----------------------.
//             --TMA--> stages of B --expand--> registers +--MMA--> sums --> D
#include <algorithm>

#include "cuda/runtime/launch.h"
#include "cuda/sm90/epilogue.cuh"
#include "cuda/sm90/hand_over.cuh"
#include "cuda/sm90/load.cuh"
#include "cuda/sm90/multiply_by_warp.cuh"
#include "cuda/sm90/multiply_w4a8.cuh"

namespace nibblas::gpu::sm90 {

template <Config C, Input kInput>
using Loop =
    std::conditional_t<C.mma == Mma::warp, WarpLoop<C, kInput>,
                       std::conditional_t<C.feed == Feed::e4m3, W4a8Loop<C>, MainLoop<C, mma_type(kInput)>>>;

template <Config C, Input kInput, class Policy>
NIBBLAS_DEVICE void consume(const Params& p, const Policy& epilogue, Shared<C>& shared, const Tiles<C>& tiles,
                            int warp) {
  Loop<C, kInput> loop(p, shared, warp, tiles.first);
  BoxWriter<C, Policy> writer(p, epilogue, shared, warp);
  ptx::wait_for_prior_grid();
  tiles.for_each([&](const Tile& tile) {
    Accumulator<C> acc;
    loop.multiply(acc, tile);
    if constexpr (C.can_stream()) {
      if (!HandOver<C>(p, warp).complete(acc, tile)) return;
    }
    const Tile again = p.grid.with_rows(tile);  // The loop had no registers to spare for its rows.
    if (p.store_by_tma) return writer.write(acc, again);
    GeneralWriter<C, Policy>(p, epilogue, warp, again).write(acc);
    ptx::exit();  // There is no next tile. Saying so frees the sums' registers for the write.
  });
  writer.drain();
}

// Teams have one short tile, so they get its write ready while its first stages are on their way.
template <Config C, Input kInput, class Policy>
NIBBLAS_DEVICE void consume_in_teams(const Params& p, const Policy& epilogue, Shared<C>& shared,
                                     const Tiles<C>& tiles, int warp) {
  tiles.for_each([&](const Tile& tile) {
    Loop<C, kInput> loop(p, shared, warp, tile);
    ptx::wait_for_prior_grid();
    GeneralWriter<C, Policy> writer(p, epilogue, warp, tile);
    Accumulator<C> acc;
    loop.multiply(acc, tile);
    writer.write(acc);
  });
}

// nvcc cannot name a Config in a kernel's own template arguments, so the kernel takes its index.
template <size_t kIndex>
constexpr Config kConfig = kCompiled[kIndex];

// kInput is A as the producer finds it: a prepared one is 16 bits wide, whatever it was.
template <size_t kIndex, Input kInput, class Policy>
__global__ __maxnreg__(kConfig<kIndex>.launch_registers()) void gemm(
    const __grid_constant__ Arguments<Params, Policy> arguments) {
  constexpr Config C = kConfig<kIndex>;
  const Params& p = arguments.params;
  constexpr int kConsumerWarps = 4 * C.consumers;
  auto& shared = ptx::dynamic_shared<Shared<C>>();
  ptx::release_next_grid();
  const int warp = ptx::warp(), producer = warp - kConsumerWarps;
  if (producer < 0) {
    shared.a.template init<kConsumerWarps>(C.team_warps() * C.blocks(), warp);
    if (!C.one_ring()) shared.b.template init<kConsumerWarps>(C.team_warps(), warp);
  } else if (producer < (p.store_by_tma ? 3 : 2) && ptx::elect()) {
    ptx::prefetch_map(producer == 0 ? p.a : producer == 1 ? p.b : p.d);
  }
  if constexpr (C.feed == Feed::e4m3) {
    if (threadIdx.x < 256) fill_tables(shared.w4a8.tables);
  }
  const Tiles<C> tiles(p.grid);
  C.paired ? ptx::cluster_sync() : __syncthreads();
  if constexpr (C.teams > 1) shared.out.open(cluster_of(p.grid, tiles.first), warp == 0);

  if (producer < 0) {
    prefetch<C, kInput>(p, tiles.first, kConsumerWarps - 1 - warp);
    ptx::grow_registers<C.consumer_registers()>();
    if constexpr (C.teams > 1) {
      consume_in_teams<C, kInput>(p, arguments.epilogue, ptx::kept_in_shared(shared), tiles, warp);
    } else {
      consume<C, kInput>(p, arguments.epilogue, ptx::kept_in_shared(shared), tiles, warp);
    }
  } else {
    ptx::shrink_registers<C.producer_registers()>();
    produce<C, kInput>(p, shared, tiles, producer);
    if (!p.store_by_tma) attend_general_write<C>(p, tiles.first);
  }
}

namespace {

// A's 16-bit values, in either order.
const MatrixView& floats_of(const KernelA& a) {
  const auto* prepared = std::get_if<PreparedMatrix>(&a);
  return prepared != nullptr ? prepared->values : std::get<MatrixView>(a);
}

// Fills in all that depends on the operands' kinds. A box of A has `rows_of_a` rows, and one of B
// `rows_of_b`.
void describe_operands(Params& p, const Job& job, int rows_of_a, int rows_of_b) {
  p.b = codes_map(job.b, rows_of_b, job.matrices_of_b);
  p.b_scales = scales_of(job.b);
  if (const auto* a = std::get_if<E4m3Rows>(&job.a)) {
    p.a = tensor_map({a->values, 1, a->rows, a->cols, a->cols, rows_of_a, kStepK});
    p.row_scales = a->row_scales;
    p.restore = kLargestCode;
    return;
  }
  const auto* fp4 = std::get_if<Fp4View>(&job.a);
  const auto* prepared = std::get_if<PreparedMatrix>(&job.a);
  p.a = fp4 != nullptr ? codes_map(*fp4, rows_of_a) : floats_map(floats_of(job.a), rows_of_a);
  if (fp4 != nullptr) p.a_scales = scales_of(*fp4);
  p.restore = restoring_factor(fp4 != nullptr || (prepared != nullptr && prepared->is_expanded));
}

template <size_t kIndex, Input kInput>
void launch(const Job& job) {
  constexpr Config C = kConfig<kIndex>;
  constexpr int kBlocks = C.blocks();
  static_assert(sizeof(Shared<C>) <= C.shared_limit() && C.b_stages() >= 3);

  const MutableMatrixView& d = job.epilogue.d;
  Params p{};
  p.grid = job.grid;
  p.handed = job.handed;
  p.store_by_tma = C.teams == 1 && job.grid.splits == 1 && d.dtype != DType::f32 && tma_can_store(d);
  if (!p.store_by_tma) p.grid.stream = {};  // The general way takes a block for each tile.
  // TMA is slower to fill a missing row with zeros than to load a real one.
  p.rows_in_stage = C.paired ? C.tile_m : std::min(C.tile_m, job.grid.rows);
  describe_operands(p, job, p.rows_in_stage / kBlocks, C.tile_n);
  if (p.store_by_tma) p.d = floats_map(d, C.store_rows());
  const int resident = devices()[job.queue.device].sms / kBlocks;
  const int workers = p.grid.stream.tiles > 0 ? p.grid.stream.workers
                      : p.store_by_tma        ? std::min(job.grid.size(), resident)
                                              : job.grid.size();
  gpu::launch<gemm<kIndex, kInput, AffineEpilogue>>(Arguments<Params, AffineEpilogue>{p, job.epilogue},
                                                    {.blocks = workers * kBlocks,
                                                     .threads = C.threads(),
                                                     .shared_bytes = sizeof(Shared<C>),
                                                     .cluster = kBlocks * job.grid.cluster,
                                                     .dependent = job.dependent},
                                                    job.queue);
}

}  // namespace

void launch(int kernel, const Job& job) {
  with_index<kCompiled.size()>(kernel, [&]<size_t kIndex>() {
    if constexpr (kConfig<kIndex>.expands_a()) {
      if (std::holds_alternative<Fp4View>(job.a)) return launch<kIndex, Input::fp4>(job);
    }
    if constexpr (kConfig<kIndex>.feed == Feed::direct || kConfig<kIndex>.feed == Feed::prepared) {
      if (floats_of(job.a).dtype == DType::f16) return launch<kIndex, Input::f16>(job);
    }
    launch<kIndex, Input::bf16>(job);
  });
}

}  // namespace nibblas::gpu::sm90
