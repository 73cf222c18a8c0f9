// The portable kernel: mma.sync on weights expanded in registers, for every card from Ampere on.
//
// With a small tile_m it is the decode kernel, bound by the memory that streams B; with a large one it is
// the W4A16 path of cards that have no wgmma. B is the MMA's 16-row operand, so M is padded to 8, not 16.
#include "cuda/common/finish.cuh"
#include "cuda/common/launch.h"
#include "cuda/sm80/activations.cuh"
#include "cuda/sm80/weights.cuh"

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

// sums[h][t][2q + i] is row 8t + 2c + i of D, at the lane's row 2h + q of B.
template <Config C>
struct Accumulator {
  float sums[2][C.tile_m / 8][4];
};

// `pairs_of_a(t, w)` gives the eight values of row 8t + g that meet the lane's word w of codes.
template <Config C, DType kType, class PairsOfA>
NIBBLAS_DEVICE void multiply_step(Accumulator<C>& acc, const WeightStep& b, uint32_t selector,
                                  PairsOfA pairs_of_a) {
  Pair<kType> scales[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) scales[r] = scale_pair<kType>(word(b.scales, r), selector);
#pragma unroll
  for (int w = 0; w < 4; ++w) {
    uint4 rows[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const Pair<kType> scale = both_halves(scales[r], w / 2);
      rows[r] = expand<kType>(word(b.codes[r], w), scale, scale);
    }
#pragma unroll
    for (int t = 0; t < C.tile_m / 8; ++t) {
      const uint4 x = pairs_of_a(t, w);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int h = i % 2, pair = i / 2 * 2;
        const uint4 &upper = rows[2 * h], &lower = rows[2 * h + 1];
        ptx::mma_m16n8k16<kType>(
            acc.sums[h][t],
            {word(upper, pair), word(lower, pair), word(upper, pair + 1), word(lower, pair + 1)},
            word(x, pair), word(x, pair + 1));
      }
    }
  }
}

template <Config C, Input kInput>
NIBBLAS_DEVICE Accumulator<C> multiply(Shared<C>& shared, ActivationStream<C, kInput> a, WeightStream b,
                                       int team, int count) {
  using Activations = ActivationStream<C, kInput>;
  struct Step {
    WeightStep b;
    typename Activations::Step a;
  };
  const auto load = [&](Step& step) {
    b.load_and_skip<C.k_warps>(step.b);
    a.template load_and_skip<C.k_warps>(step.a);
  };

  Step steps[C.depth];
  Accumulator<C> acc{};
  const uint32_t selector = ptx::kept(scale_selector(ptx::lane() % 2 * 2));
  const int g = ptx::lane() / 4, c = ptx::lane() % 4;
#pragma unroll
  for (int i = 0; i < C.depth; ++i) {
    if (i < count) load(steps[i]);
  }
#pragma unroll 1
  for (int done = 0; done < count; done += C.depth) {
#pragma unroll
    for (int i = 0; i < C.depth && (i == 0 || done + i < count); ++i) {
      Step& step = steps[i];
      if constexpr (Activations::kAlone) {
        multiply_step<C, mma_type(kInput)>(acc, step.b, selector,
                                           [&](int, int w) { return step.a.groups[w].pairs(w / 2); });
      } else {
        auto& copy = shared.a[team][(done + i) % 2];
        Activations::share(step.a, copy);
        ptx::barrier_sync(1 + team, C.tile_n());
        multiply_step<C, mma_type(kInput)>(acc, step.b, selector,
                                           [&](int t, int w) { return copy.at(8 * t + g, 4 * c + w); });
      }
      if (done + i + C.depth < count) load(step);
    }
  }
  return acc;
}

// The teams' sums meet in shared memory, and go from there to D.
template <Config C>
NIBBLAS_DEVICE void write_tile(const Params& p, Shared<C>& shared, const Accumulator<C>& acc, float restore,
                               const Tile& tile, uint32_t warp) {
  const uint32_t row_warp = warp % C.row_warps, team = warp / C.row_warps,
                 first_slot = tile.tile_n * C.row_warps;
  if (C.row_warps > 1) __syncthreads();  // The sums are about to overwrite A.
  float* first = &shared.sums.sums[team][ptx::lane() % 4 * 2][32 * row_warp + ptx::lane() / 4];
#pragma unroll
  for (int i = 0; i < C.tile_m; ++i) {
    const int t = i / 8, h = i / 4 % 2, at = i % 4;
    first[(8 * t + at % 2) * shared.sums.kPitch + 16 * h + at / 2 * 8] = acc.sums[h][t][at];
  }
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
  const ActivationStream<C, kInput> a(p.problem, tile.rows, work.first_step + team);
  if (!grouped) {
    prefetch_weights<C.row_warps, C.threads() / 32>(p.problem.b, first_slot, work.first_step,
                                                    min(work.steps, C.k_warps * C.depth));
    ptx::wait_for_prior_grid();
  }

  const Accumulator<C> acc = multiply(shared, a, b, team, (work.steps - team + C.k_warps - 1) / C.k_warps);
  write_tile(p, shared, acc, restoring_factor(kInput == Input::fp4), tile, warp);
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
