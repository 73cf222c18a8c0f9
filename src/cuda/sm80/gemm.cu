// The portable kernel: mma.sync on weights expanded in registers, for every card from Ampere on.
//
// With a small tile_m it is the decode kernel, bound by the memory that streams B; with a large one it is
// the W4A16 path of cards that have no wgmma. B is the MMA's 16-row operand, so M is padded to 8, not 16.
#include "cuda/common/finish.cuh"
#include "cuda/common/launch.h"
#include "cuda/sm80/multiply.cuh"
#include "cuda/sm80/multiply_row.cuh"

namespace nibblas::gpu::sm80 {

struct Params {
  Problem problem;
  TileGrid grid;
  bool in_cluster;
};

template <Config C>
union Shared {
  // A team alternates between two copies, so that one barrier a step is enough.
  SharedActivations<C.tile_m> a[C.row_warps > 1 ? C.k_warps : 1][2];
  TileSums<C.k_warps, C.tile_m, C.tile_n()> sums;
};

// The teams' sums meet in shared memory, and go from there to D.
template <Config C, class Sums>
NIBBLAS_DEVICE void write_tile(const Params& p, Shared<C>& shared, const Sums& sums, float restore,
                               const Tile& tile, uint32_t warp) {
  const uint32_t row_warp = warp % C.row_warps, team = warp / C.row_warps,
                 first_slot = tile.tile_n * C.row_warps;
  if (C.row_warps > 1) __syncthreads();  // The sums are about to overwrite A.
  sums.store(&shared.sums.sums[team][0][32 * row_warp], shared.sums.kPitch);
  const Cluster cluster = p.in_cluster ? Cluster{p.grid.splits, tile.slice} : Cluster{1, 0};
  shared.sums.template write<C.threads()>(
      p.problem, restore, cluster, tile.rows, p.in_cluster ? 0 : tile.slice * p.problem.m,
      [&](int col) { return row_in_slot(first_slot + col / 32, col % 32); });
}

// nvcc cannot name a Config in a kernel's own template arguments, so the kernel takes its index.
template <size_t kIndex>
constexpr Config kConfig = kCompiled[kIndex];

template <size_t kIndex, Input kInput>
__global__ __launch_bounds__(kConfig<kIndex>.threads(),
                             kConfig<kIndex>.blocks_per_sm) void gemm(const __grid_constant__ Params p) {
  constexpr Config C = kConfig<kIndex>;
  auto& shared = ptx::dynamic_shared<Shared<C>>();
  const Work work = p.grid.at(blockIdx.x);
  const uint32_t warp = ptx::warp(), row_warp = warp % C.row_warps, team = warp / C.row_warps;
  const uint32_t first_slot = work.tile_n * C.row_warps;
  ptx::release_next_grid();

  // A plain GEMM gets ready while the prior kernel finishes. A grouped one must wait to learn its rows.
  const bool grouped = p.grid.list != nullptr;
  if (grouped) ptx::wait_for_prior_grid();
  const Tile tile = p.grid.with_rows(work);
  if (grouped && work.tile_m >= ptx::uniform(p.grid.list->count)) return;
  const WeightStream b(p.problem.b, tile.rows.group, first_slot + row_warp, work.first_step + team);
  using Activations = std::conditional_t<C.tile_m == 1, RowStream<kInput>, ActivationStream<C, kInput>>;
  const Activations a(p.problem, tile.rows, work.first_step + team);
  if (!grouped) {
    prefetch_weights<C.row_warps, C.threads() / 32>(p.problem.b, first_slot, work.first_step,
                                                    min(work.steps, C.k_warps * C.depth));
    ptx::wait_for_prior_grid();
  }

  const int count = (work.steps - team + C.k_warps - 1) / C.k_warps;
  const float restore = restoring_factor(kInput == Input::fp4);
  if constexpr (C.tile_m == 1) {
    write_tile(p, shared, multiply_row<C>(a, b, count), restore, tile, warp);
  } else {
    write_tile(p, shared, multiply(a, b, count, team, shared.a), restore, tile, warp);
  }
}

void launch(int kernel, const Job& job) {
  const Params p{job.problem, job.grid, job.in_cluster};
  with_index<kCompiled.size() * 3>(
      kernel * 3 + static_cast<int>(input_of(job.problem)), [&]<size_t kIndex>() {
        constexpr Config C = kConfig<kIndex / 3>;
        static_assert(sizeof(Shared<C>) <= 101376, "the least that a supported card offers");
        gpu::launch<gemm<kIndex / 3, static_cast<Input>(kIndex % 3)>>(
            p,
            {.blocks = job.grid.size(),
             .threads = C.threads(),
             .shared_bytes = sizeof(Shared<C>),
             .cluster = job.in_cluster ? int{job.grid.splits} : 1,
             .dependent = job.dependent},
            job.queue);
      });
}

}  // namespace nibblas::gpu::sm80
