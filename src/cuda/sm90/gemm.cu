// The Hopper kernel: persistent and warp-specialised, with B expanded in registers on its way to wgmma.
//
//   producer of A --TMA--> ring of A ---------------------.
//   producer of B --TMA--> ring of B --expand--> registers +--wgmma--> sums --> D
#include <algorithm>

#include "cuda/common/launch.h"
#include "cuda/sm90/epilogue.cuh"
#include "cuda/sm90/load.cuh"

namespace nibblas::gpu::sm90 {

template <Config C, DType kType>
NIBBLAS_DEVICE void consume(const Params& p, Shared<C>& shared, int warp) {
  MainLoop<C, kType> loop(shared, warp);
  BoxWriter<C> writer(p, shared, warp);
  ptx::wait_for_prior_grid();
  const float common = common_factor(p.problem) * kExpandShrink;
  for_each_tile<C>(p, [&](Work work) {
    Accumulator<C> acc;
    loop.multiply(acc, work.steps);
    p.store_by_tma ? writer.write(acc, common, work) : write_general(p, acc, common, warp, work);
  });
  writer.drain();
}

// nvcc cannot name a Config in a kernel's own template arguments, so the kernel takes its index.
template <size_t kIndex>
constexpr Config kConfig = kCompiled[kIndex];

template <size_t kIndex, DType kType>
__global__ __launch_bounds__(kConfig<kIndex>.threads(),
                             kConfig<kIndex>.blocks_per_sm) void gemm(const __grid_constant__ Params p) {
  constexpr Config C = kConfig<kIndex>;
  constexpr int kConsumerWarps = 4 * C.consumers;
  auto& shared = ptx::dynamic_shared<Shared<C>>();
  ptx::release_next_grid();
  if (threadIdx.x == 0) shared.a.init(kConsumerWarps * (C.paired ? 2 : 1));
  if (threadIdx.x == 32) shared.b.init(kConsumerWarps);
  Cluster{C.paired ? 2 : 1, 0}.sync();

  const int warp = ptx::warp();
  if (warp < kConsumerWarps) {
    ptx::grow_registers<C.consumer_registers()>();
    consume<C, kType>(p, shared, warp);
  } else {
    ptx::shrink_registers<C.producer_registers()>();
    if (warp == kConsumerWarps && ptx::elect()) load_a(p, shared);
    if (warp == kConsumerWarps + 1 && ptx::elect()) load_b(p, shared);
    __syncwarp();
    if (!p.store_by_tma) attend_general_write(p);
  }
}

namespace {

template <size_t kIndex, DType kType>
void launch(const Job& job) {
  constexpr Config C = kConfig<kIndex>;
  constexpr int kBlocks = C.paired ? 2 : 1;
  static_assert(sizeof(Shared<C>) + 1024 <= kSharedPerSm / C.blocks_per_sm && C.b_stages() >= 3);
  static_assert(sizeof(typename Shared<C>::Sums) <= sizeof(Shared<C>));

  const Problem& problem = job.problem;
  Params p{.a = floats_map(problem.a_float, C.tile_m / kBlocks),
           .b = codes_map(problem.b, C.tile_n),
           .d = {},
           .problem = problem,
           .grid = job.grid,
           .store_by_tma = job.grid.splits == 1 && problem.d.dtype != DType::f32 &&
                           tma_can_store(problem.d) && problem.epilogue.row_scale.data == nullptr,
           .prefetch_steps = job.prefetch_steps};
  if (p.store_by_tma) p.d = floats_map(problem.d, C.box_rows());
  const int resident = job.sms * C.blocks_per_sm / kBlocks;
  const int workers = p.store_by_tma ? std::min(job.grid.size(), resident) : job.grid.size();
  gpu::launch<gemm<kIndex, kType>>(p,
                                   {.blocks = workers * kBlocks,
                                    .threads = C.threads(),
                                    .shared_bytes = sizeof(Shared<C>),
                                    .cluster = kBlocks * job.grid.splits,
                                    .dependent = job.dependent},
                                   job.queue);
}

}  // namespace

void launch(int kernel, const Job& job) {
  with_index<kCompiled.size()>(kernel, [&]<size_t kIndex>() {
    job.problem.a_float.dtype == DType::f16 ? launch<kIndex, DType::f16>(job)
                                            : launch<kIndex, DType::bf16>(job);
  });
}

}  // namespace nibblas::gpu::sm90
