// The portable kernel's loop for one row of A, for a layer of experts with a few tokens. A block reads its
// expert's number from the router's output, and applies the intake to its row on the way to shared memory. So
// nothing is launched before or between the two GEMMs.
#include "cuda/sm80/by_choice.h"

#include "cuda/device/intake.cuh"
#include "cuda/job.h"
#include "cuda/runtime/launch.h"
#include "cuda/sm80/multiply_row.cuh"

namespace nibblas::gpu::sm80 {
namespace {

constexpr int kPrefetchedSteps = 8;  // With 16, a large layer is about 5% slower.

struct ChoiceParams {
  DeviceIntake intake;
  Fp4View b;
  Choices choices;
  Divisor tiles_n;
  Divisor choices_per_row;  // Of the floats.
  bool reads_tokens;        // Otherwise the choices and the weights are settled: see run_moe.cpp.
  int steps;
  int early_blocks;  // As many as fit on the card at once. Only they can start while the prior kernel runs.
};

// The row of A follows it.
template <Config C, class Policy>
struct alignas(16) ChoiceShared {
  float sums[C.k_warps][C.tile_n()];
  // The epilogue's terms wait here, since the main loop has no registers to spare.
  typename Policy::Column columns[C.tile_n()];
  float factor;

  NIBBLAS_DEVICE uint4* row() { return reinterpret_cast<uint4*>(this + 1); }
};

template <Config C, DType kType>
NIBBLAS_DEVICE void take_in_row(const ChoiceParams& p, int choice, int expert, uint4* to) {
  constexpr int kInFlight = 2, kSpan = 8 * C.threads();
  const IntakeReader<kType> reader(
      p.intake, p.choices_per_row.divide(choice),
      p.reads_tokens && p.choices.weights_on_input ? p.choices.weight_of(choice) : 1, expert);
#pragma unroll 1
  for (uint32_t k = 8 * threadIdx.x; k < p.intake.k; k += kInFlight * kSpan) {
    Eight<kType> values[kInFlight];
    reader.load(values, k, kSpan);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (k + i * kSpan < p.intake.k) to[(k + i * kSpan) / 8] = values[i].bits[0];
    }
  }
}

// nvcc cannot name a Config in a kernel's own template arguments, so the kernel takes its index.
template <size_t kIndex>
constexpr Config kChoiceConfig = kCompiled[kIndex];

template <size_t kIndex, Input kInput, class Policy>
__global__
__launch_bounds__(kChoiceConfig<kIndex>.threads(), kChoiceConfig<kIndex>.blocks_per_sm) void by_choice(
    const __grid_constant__ Arguments<ChoiceParams, Policy> arguments) {
  constexpr Config C = kChoiceConfig<kIndex>;
  const ChoiceParams& p = arguments.params;
  auto& shared = ptx::dynamic_shared<ChoiceShared<C, Policy>>();
  const int choice = p.tiles_n.divide(blockIdx.x), tile = blockIdx.x - choice * p.tiles_n;
  const int warp = ptx::warp(), row_warp = warp % C.row_warps, team = warp / C.row_warps;
  const int first_slot = tile * C.row_warps, slot = first_slot + row_warp;
  const auto prefetch = [&](int expert) {
    if (expert >= 0)
      prefetch_weights<C.row_warps, C.threads() / 32>(p.b, expert, first_slot, 0,
                                                      min(p.steps, kPrefetchedSteps));
  };
  const bool is_early = static_cast<int>(blockIdx.x) < p.early_blocks;
  if (p.reads_tokens) {
    // The router may not have finished, so this is only a guess at what to prefetch. It is nearly always
    // right.
    const auto uncached = [](const auto* element) { return __ldcv(element); };
    if (is_early) prefetch(p.choices.expert_named(p.choices.id_of(choice, uncached), uncached));
    ptx::wait_for_prior_grid();
  }
  ptx::release_next_grid();
  const int expert = ptx::uniform(p.choices.expert_of(choice));
  if (expert < 0) return ptx::wait_for_prior_grid();
  if (!p.reads_tokens && is_early) prefetch(expert);

  // The first team writes the tile, a column a lane.
  const Policy& epilogue = arguments.epilogue;
  const uint32_t col = row_in_slot(slot, ptx::lane());
  const bool writes = team == 0 && col < p.b.rows;

  const RowStream<kInput> a({p.b.cols, 0, nullptr, shared.row()}, {}, team);
  const WeightStream b(p.b, expert, slot, team);
  Steps<C, RowStream<kInput>> steps(a, b, (p.steps - team + C.k_warps - 1) / C.k_warps, [&] {
    const float factor =
        epilogue.row_factor(epilogue.common_factor(expert) * restoring_factor(false), choice);
    const auto column = writes ? epilogue.column(col, expert) : typename Policy::Column{};
    ptx::wait_for_prior_grid();
    take_in_row<C, mma_type(kInput)>(p, choice, expert, shared.row());
    if (writes) shared.columns[threadIdx.x] = column;
    if (threadIdx.x == 0) shared.factor = factor;
    __syncthreads();
  });
  multiply(steps, team, nullptr).store(&shared.sums[team][32 * row_warp], 0);
  __syncthreads();
  if (!writes) return;
  float sum = 0;
#pragma unroll
  for (const auto& slice : shared.sums) sum += slice[threadIdx.x];
  store_float(epilogue.d.data, mma_type(kInput), choice * epilogue.d.stride + col,
              Policy::finish(sum, shared.factor, shared.columns[threadIdx.x]));
}

}  // namespace

void launch_by_choice(const Plan& plan, const Problem& problem, const Choices& choices, RowsOf rows,
                      Queue queue) {
  const TileGrid grid = grid_of(plan, problem.m, problem.n, problem.k);
  const bool of_tokens = rows == RowsOf::tokens;
  const Arguments<ChoiceParams, AffineEpilogue> arguments{
      {intake_of(problem), problem.b, choices, grid.tiles_n, of_tokens ? choices.top_k : 1, of_tokens,
       grid.steps, devices()[queue.device].sms * kCompiled.at(plan.entry->kernel).blocks_per_sm},
      epilogue_of(problem)};
  with_index<2 * kCompiled.size()>(
      2 * plan.entry->kernel + static_cast<int>(input_of(*problem.floats())), [&]<size_t kIndex>() {
        constexpr Config C = kChoiceConfig<kIndex / 2>;
        if constexpr (C.tile_m == 1) {
          gpu::launch<by_choice<kIndex / 2, static_cast<Input>(kIndex % 2), AffineEpilogue>>(
              arguments,
              {.blocks = problem.m * grid.tiles_n,
               .threads = C.threads(),
               .shared_bytes = static_cast<int>(sizeof(ChoiceShared<C, AffineEpilogue>) + 2 * problem.k)},
              queue);
        }
      });
}

}  // namespace nibblas::gpu::sm80
